import pytest

from labsupport import LabError, orders
from labsupport.orders import read_orders

PLAIN = "order_id,sku,quantity\n007,gift box,2\n2,thé,-1\n007,gift box,0\n"
CARTS = {"007": [("gift box", 2), ("gift box", 0)], "2": [("thé", -1)]}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "mine.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_orders(path, **options)

    return read


FORMS = {
    "plain": PLAIN,
    "byte order mark": "\ufeff" + PLAIN,
    "UTF-16, as Excel saves it": ("\ufeff" + PLAIN.replace(",", "\t")).encode("utf-16-le"),
    "UTF-16, big-endian": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "no last newline": PLAIN.strip(),
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "separator hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "header case": PLAIN.replace("order_id,sku,quantity", "Order ID,SKU,Quantity"),
    "title rows": 'Orders; "week 48\n,,\n\n' + PLAIN,
    "blank rows": PLAIN.replace("\n", "\n\n,,\n"),
    "padding": PLAIN.replace(",", " , "),
    "padding before quotes": PLAIN.replace(",gift box", ', "gift box"'),
    "trailing delimiters": PLAIN.replace("\n", ",,\n"),
    "decimal places": PLAIN.replace(",", ";").replace(";2\n", ";2,00\n").replace("-1", "-1.0"),
    "a spare cell on every row": "order_id,sku,quantity,price\n"
    + PLAIN.partition("\n")[2].replace("\n", ",850,\n"),
    "other columns": 'quantity,x,sku,order_id\n2,"a,\n",gift box,007\n-1,,thé,2\n0,,gift box,007',
}


@pytest.mark.parametrize("form", FORMS)
def test_a_spreadsheets_habits_change_nothing(read, form):
    assert list(read(FORMS[form]).items()) == list(CARTS.items())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: no column is named order_id or sku or quantity"),
        ("Title\norder_id,sku,qty\n1,mug,1", "line 2: no column is named quantity"),
        ("order_id,sku,quantity,SKU\n1,a,1,b", "line 1: two columns are named sku"),
        ("order_id,sku,quantity\n\n", "no orders below its header"),
        (PLAIN + "3,mug,1.5", "line 5: the quantity '1.5'"),
        (PLAIN + "3,mug,1.000", "line 5: the quantity '1.000'"),
        (PLAIN + '3,mug,"1,000"', "line 5: the quantity '1,000'"),
        (PLAIN + "3,mug,1,000", "line 5: there are 4 cells, but the header has 3"),
        (PLAIN.replace("\n", ",\n") + "3,mug,1,000", "line 5: there are 4 cells"),
        ("order_id,sku,quantity,note\n1,mug,1,200,\n2,jug,1,", "line 2: there is a cell too many"),
        (PLAIN + "3,mug," + "9" * 5000, "line 5: the quantity '999"),
        (PLAIN + "\nTotal,,1", "line 6: sku is empty"),
        (PLAIN + "3,mug", "line 5: quantity is empty"),
        (PLAIN + '3,"mug,1\n4,jug,1', "line 5: this is not valid CSV"),
        (PLAIN + '3,"two\nlines",1\n,jug,1', "line 7: order_id is empty"),
        (PLAIN + "1.23457E+11,mug,1", "line 5: a spreadsheet has rounded the order_id"),
        (PLAIN + '3,"5,01234E+12",1', "rounded the sku"),
        (PLAIN.encode("cp1252"), "line 3: this is not utf-8"),
        (PLAIN.encode("gbk"), 'encoding="gbk"'),
    ],
    ids=lambda value: ascii(value[-24:]),
)
def test_an_error_names_the_line_and_the_cause(read, content, message):
    with pytest.raises(LabError, match="mine.csv") as error:
        read(content)
    assert message in str(error.value)


@pytest.mark.parametrize("encoding", ["cp1252", "gbk", "latin-1", "utf-16-le", "utf-8-sig"])
def test_an_encoding_can_be_named_and_a_byte_order_mark_overrules_it(read, encoding):
    assert read(PLAIN.encode(encoding), encoding=encoding) == CARTS
    assert read("\ufeff" + PLAIN, encoding=encoding) == CARTS


def test_an_unknown_encoding_is_named(read):
    with pytest.raises(LabError, match="no encoding 'ansi-ish'"):
        read(PLAIN, encoding="ansi-ish")


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(LabError, match=f"Cannot read .*{path.name}"):
            read_orders(path)


def test_a_file_over_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(orders, "MAX_BYTES", 10**6)
    with pytest.raises(LabError, match="over 1 MB"):
        read(PLAIN + "\n" * 10**6)
