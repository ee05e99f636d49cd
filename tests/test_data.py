import csv
import subprocess
import sys
from collections import Counter
from pathlib import Path

from labsupport.checking.course import DATA
from labsupport.orders import read_orders

GENERATOR = Path(__file__).parents[1] / "tools" / "make_data.py"


def rows(name):
    with (DATA / name).open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_generator_reproduces_the_files(tmp_path):
    subprocess.run([sys.executable, GENERATOR, tmp_path], check=True)
    made = {path.name: path.read_text() for path in tmp_path.glob("*.csv")}
    assert made == {path.name: path.read_text() for path in DATA.glob("*.csv")}


def test_the_carts_are_as_untidy_as_the_readme_says():
    carts = read_orders(DATA / "orders.csv").values()
    skus = {product["sku"] for product in rows("products.csv")}
    counts = {
        "name a product twice": sum(len(dict(cart)) < len(cart) for cart in carts),
        "have a quantity below 1": sum(any(n < 1 for _, n in cart) for cart in carts),
        "ask for `egg-cup`": sum(not skus.issuperset(dict(cart)) for cart in carts),
    }
    readme = (DATA / "README.md").read_text()
    for what, count in counts.items():
        assert f"{count} orders {what}" in readme


def test_a_coupon_belongs_to_one_order():
    uses = {(row["coupon"], row["order_id"]) for row in rows("orders.csv") if row["coupon"]}
    assert set(Counter(coupon for coupon, _ in uses).values()) == {1}


def test_someone_signs_in_on_every_day_of_the_leap_year():
    assert len({row["signed_in_at"][:10] for row in rows("logins.csv")}) == 366
