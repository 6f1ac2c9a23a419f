"""A table in any encoding gives its text, or a message that says why it is in doubt."""

import gzip
import json
import tracemalloc

import pytest
from test_tables import HEADER, fields

from zsg_jax import ZsgError
from zsg_jax.text.tables import read_table


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *(("cp1252", text) for text in ("café", "It’s “late” — again…", "Größe", "„Fuß“", "€20")),
        *(("utf-8", text) for text in ("é", "Ã©", "© me", "\x1b[32mgreen", "~{ab~}", "好")),
        *((encoding, "Zoë 好 😀") for encoding in ("utf-16", "utf-8-sig")),
        ("cp1251", "Посылка не пришла вовремя"),
        ("cp1253", "Το δέμα δεν έφτασε"),
        ("cp932", "荷物がまだ届いていません①"),
        ("gbk", "包裹到现在还没有送到"),
        ("big5", "包裹到現在還沒有送到"),
        ("euc-jp", "荷物がまだ届いていません"),
        *((encoding, "Посылка не пришла вовремя") for encoding in ("koi8-r", "cp866")),
        ("cp1255", "החבילה עדיין לא הגיעה אלינו"),
        ("cp1256", "لم يصل الطرد حتى الآن إلى المنزل"),
        ("cp874", "พัสดุยังมาไม่ถึงบ้านเลย"),
        ("cp949", "택배가 아직 도착하지 않았습니다"),
    ],
)
@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", "text,label\n%s,x\n"), ("a.json", '[{"text": %s, "label": "x"}]')],
)
def test_encodings(tmp_path, name, content, encoding, text):
    written = json.dumps(text, ensure_ascii=False) if name == "a.json" else text
    (tmp_path / name).write_bytes((content % written).encode(encoding))
    assert fields(tmp_path / name) == [{"text": text, "label": "x"}]


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Paczka wciąż nie dotarła"),
        ("cp1250", "A szerző késett"),
        ("cp1250", "Dvořák wrote it"),
        ("iso8859-2", "Zásilka ještě nepřišla"),
        ("cp1254", "Kargo hâlâ ulaşmadı"),
        ("cp1257", "Siuntinys dar neatėjo"),
        ("cp1257", "Sūtījums kavējas"),
        ("mac-roman", "café"),
        # In Central Europe, the same bytes are Ł5 and fęte.
        ("cp1252", "£5 fee"),
        ("cp1252", "fête"),
    ],
)
def test_a_letter_that_depends_on_the_code_page_is_refused(tmp_path, name, encoding, text):
    content = "text,label\n%s,x\n" if name == "a.csv" else '[\n{"text": "%s", "label": "x"}]'
    (tmp_path / name).write_bytes((content % text).encode(encoding))
    with pytest.raises(ZsgError, match=r"line 2: the file is not UTF-8.*CSV UTF-8"):
        fields(tmp_path / name)


@pytest.mark.parametrize(
    ("encoding", "text", "is_read"),
    [
        ("cp1252", "Le colis est arrivé très tard, à la fête même, et ça déçoit", True),
        ("cp1252", "El niño pidió más información, pero todavía no llegó", True),
        ("cp1250", "Paczka wciąż nie dotarła, więc proszę o zwrot pieniędzy", False),
        ("cp1254", "Kargo hâlâ ulaşmadı, paramı geri almak için ne yapmalıyım", False),
    ],
)
def test_much_text_shows_whether_a_file_is_western(tmp_path, encoding, text, is_read):
    (tmp_path / "a.csv").write_bytes(("text,label\n" + f'"{text}",x\n' * 30).encode(encoding))
    if is_read:
        assert fields(tmp_path / "a.csv") == [{"text": text, "label": "x"}] * 30
    else:
        with pytest.raises(ZsgError, match="the file is not UTF-8"):
            fields(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "café"),
        ("cp1252", "It’s late"),
        ("cp1251", "Посылка не пришла вовремя"),
        ("gbk", "包裹到现在还没有送到"),
    ],
)
def test_utf8_joined_with_a_code_page_is_refused(tmp_path, encoding, text):
    line = f"{text},x\n"
    (tmp_path / "a.csv").write_bytes(b"text,label\n" + line.encode() + line.encode(encoding) * 30)
    with pytest.raises(ZsgError, match="line 2 is UTF-8, but other lines are not"):
        fields(tmp_path / "a.csv")


def test_a_line_that_is_utf8_by_chance_is_read_in_the_files_code_page(tmp_path):
    texts = ["包裹到现在还没有送到", "女"]
    assert texts[1].encode("gbk").decode() == "Ů"
    (tmp_path / "a.csv").write_bytes("text,label\n{},x\n{},x\n".format(*texts).encode("gbk"))
    assert [row["text"] for row in fields(tmp_path / "a.csv")] == texts


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_large_file_streams_and_its_last_line_counts_for_the_encoding(tmp_path, encoding):
    content = "text,label\n" + f"{'x' * 20_000},a\n" * 1500 + "café,b\n"
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(content.encode(encoding), 1))
    tracemalloc.start()
    try:
        for row in read_table(tmp_path / "a.csv.gz", HEADER):
            last = row.fields["text"]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert last == "café" and peak < len(content) / 3
