"""Files as people save them, and files past a limit."""


def test_json_escapes_read_as_json_reads_them():
    text = "a 😀 and a literal \\ud83d\\ude00"
    assert (
        parse_document(json.dumps({"name": text}, indent="\t").encode(), "file").require("name", str) == text
    )
