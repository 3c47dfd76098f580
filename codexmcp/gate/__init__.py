"""The one road to a tool: scope, arguments, consent, rate, call, audit."""
