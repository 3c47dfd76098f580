"""Code that runs only in the clean parent and its workers. A worker serves one run, so its state is global."""
