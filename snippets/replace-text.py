"""Replace exact text in every file that holds it. Preview with --dry-run."""

from hashlib import sha256


def main(old: str, new: str, glob: str = "*", path: str = "."):
    if not old.strip() or "\n" in old:
        raise ValueError("old must be text within one line")
    paths, offset = {}, 0
    while offset is not None:
        page = call_mcp_tool("files__search_files", {"pattern": old, "glob": glob, "path": path, "offset": offset})
        paths |= dict.fromkeys(match["path"] for match in page["matches"])
        for file in page["skipped"]:
            if file["reason"] == "is not UTF-8 text":
                print(f"Left out: {file['path']} {file['reason']}.")
        offset = page["next_offset"]
    # Everything is read first, so that a file which cannot be read stops the job before it changes any.
    texts = {file: call_mcp_tool("files__read_file", {"path": file})["text"] for file in paths}
    for file, text in texts.items():
        as_read = sha256(text.encode()).hexdigest()
        call_mcp_tool("files__write_file", {"path": file, "content": text.replace(old, new), "if_sha256": as_read})
    return {file: text.count(old) for file, text in texts.items()}
