from collections import Counter
from contextlib import closing
from random import Random

import pytest

from labsupport import LabError
from labsupport.capstone import my_checkout, watch
from labsupport.recipes import rate_limit
from labsupport.recipes.stock import Stock
from labsupport.sale import checkout as course
from labsupport.sale.checkout import Checkout
from labsupport.sale.faults import Workers
from labsupport.sale.plan import CALM, GALE, STORM, Sale, Trouble, sale_from, shop_sale
from labsupport.sale.replay import replay
from labsupport.sale.shop import CLICKS, HOLD, TIMERS, Order
from labsupport.sale.shortcuts import SAFEGUARDS, admit_everyone, without
from labsupport.views.dashboard import dashboard, recording
from tests.answers import all_answers

SALE = shop_sale()
REHEARSAL = SALE.first(150)
BOOKS, HELD = "available + held + sold = opening stock", "nothing is still held"
BOARD, COUPONS = "the best sellers add up", "each coupon is returned once"

# The rule that must break, and those that may break with it.
REASONS = {
    "rate limit": ["nobody beats the rate limit"],
    "timer first": [HELD, COUPONS],
    "one winner": [
        "no order is both paid and refunded",
        "what was sold was paid for",
        "receipts go to paid orders",
        BOARD,
        COUPONS,
    ],
    "count once": [BOARD],
    "one receipt": ["no order gets two receipts"],
    "lease": [HELD, COUPONS],
    "atomic release": [BOOKS, HELD],
    "coupon once": [COUPONS],
}


@pytest.mark.slow
@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_without_a_safeguard_the_audit_fails_for_the_right_reason(r, safeguard):
    broken = replay(r, REHEARSAL, without(safeguard), GALE).broken
    assert broken[0] == REASONS[safeguard][0]
    assert set(broken) <= set(REASONS[safeguard])


@pytest.mark.slow
@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_a_quiet_day_hides_the_lack_of_a_safeguard(r, safeguard):
    assert not replay(r, SALE.first(40), without(safeguard), Trouble(unpaid=0.5)).broken


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_courses_checkout_survives_every_kind_of_trouble(r, seed):
    outcome = replay(r, REHEARSAL, Checkout(), GALE, seed)
    assert not outcome.broken
    assert all(outcome.frames[-1].trouble.values())
    assert outcome.totals["paid"] and outcome.totals["cancelled"]


def test_other_right_answers_survive_it_too(r):
    right = {a.exercise: a.function for a in all_answers() if a.status == "passed"}
    checkout = Checkout(*(right[f"sale.{stage}"] for stage in Checkout._fields))
    assert not replay(r, REHEARSAL, checkout, GALE).broken


def mails_whatever_happens(r, order, send_receipt):
    if not (sold := course.pay(r, order, send_receipt)):
        send_receipt(order)
    return sold


def mails_and_refuses(r, order, send_receipt):
    send_receipt(order)
    return False


def refuses_a_repeat(r, order, send_receipt):
    return Stock(r).state(order.id) == "held" and course.pay(r, order, send_receipt)


def cancels_and_refuses(r, order, send_receipt):
    return not course.cancel(r, order.id)


def sweeping(seconds_early):
    return lambda r, now, cancel: course.sweep(r, now + seconds_early, cancel)


def cancels_early_by_itself(r, now, cancel):
    course.sweep(r, now + 60, course.cancel)


def sets_a_short_timer(r, order, now):
    r.zadd(TIMERS, {order.id: now + HOLD - 60}, nx=True)
    return course.take_goods_and_coupon(r, order)


def admits_one_too_few(r, user, now):
    return rate_limit.allow(r, f"shop:clicks:{user}", now * 1000, CLICKS - 1, 60_000)


RECEIPTS, TRUE = "receipts go to paid orders", "every answer is true"
ON_TIME = "orders are cancelled on time"
WRONG_STAGES = {
    "mails an order that came too late": (Checkout(pay=mails_whatever_happens), RECEIPTS),
    "mails and refuses": (Checkout(pay=mails_and_refuses), RECEIPTS),
    "never mails": (Checkout(pay=lambda r, order, _: course.pay(r, order, id)), RECEIPTS),
    "refuses every payment": (Checkout(pay=lambda *_: False), TRUE),
    "refuses a repeated payment": (Checkout(pay=refuses_a_repeat), TRUE),
    "cancels and refuses": (Checkout(pay=cancels_and_refuses), TRUE),
    "admits one too few": (Checkout(admit=admits_one_too_few), TRUE),
    "sweeps ten minutes early": (Checkout(sweep=sweeping(HOLD)), ON_TIME),
    "sweeps two seconds early": (Checkout(sweep=sweeping(2)), ON_TIME),
    "sweeps a minute late": (Checkout(sweep=sweeping(-60)), ON_TIME),
    "cancels early by itself": (Checkout(sweep=cancels_early_by_itself), ON_TIME),
    "sets a short timer": (Checkout(place=sets_a_short_timer), ON_TIME),
    **{
        f"always says {answer}": (Checkout(place=lambda *_, answer=answer: answer), TRUE)
        for answer in ("held", "short", "invalid", "sold", "released", None)
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("faults", [0, 0.02])
@pytest.mark.parametrize("name", WRONG_STAGES)
def test_a_stage_that_wrongs_its_customers_fails_the_audit(r, name, faults):
    checkout, rule = WRONG_STAGES[name]
    trouble = Trouble(0.3, 0.5, 0.3, 0.3, kills=faults, lost_replies=faults)
    assert rule in replay(r, SALE.first(80), checkout, trouble).broken


def test_a_client_that_is_not_the_labs_is_refused_and_keeps_its_keys(lab):
    with lab.spare().client() as plain:
        plain.set("shop:theirs", 1)
        with pytest.raises(LabError, match="open lab"):
            replay(plain, SALE.first(5), Checkout())
        assert plain.keys() == ["shop:theirs"]
    with pytest.raises(LabError, match="decode_responses"):
        replay(lab.client(decode_responses=False), SALE.first(5), Checkout())


def test_one_seed_gives_one_history_whether_watched_or_not(r):
    sale = SALE.first(40)
    first = replay(r, sale, Checkout(), GALE)
    assert watch(r, sale, Checkout(), GALE).ledger == first.ledger
    assert replay(r, sale, Checkout(), GALE, seed=1).ledger != first.ledger


def test_a_calm_replay_agrees_with_plain_python(r, tmp_path):
    lines = [f"{o.id},{sku},{n}" for o in REHEARSAL.orders for sku, n in o.cart]
    (path := tmp_path / "mine.csv").write_text("\n".join(["order_id,sku,quantity", *lines]))
    sale = sale_from(path, units=10)
    left, wanted = Counter(sale.stock), Counter()
    for order in sale.orders:
        units = Counter(sku for sku, quantity in order.cart for _ in range(quantity))
        if min(quantity for _, quantity in order.cart) < 1:
            wanted["invalid"] += 1
        elif units <= left:
            left -= units
            wanted.update(["reserved", "paid"])
        else:
            wanted["short"] += 1

    totals = replay(r, sale, Checkout(), CALM).totals
    assert totals == {**wanted, "cancelled": 0, "units left": left.total()}


def test_only_answers_that_pass_join_the_checkout(lab, capsys):
    def place(r, order, now):
        return Checkout().place(r, order, now)

    lab.exercise("sale.place").check(place)
    lab.exercise("sale.admit").check(admit_everyone)
    capsys.readouterr()

    assert my_checkout(lab) == Checkout(place=place)
    said = capsys.readouterr().out
    assert "1 of the 5" in said and "yours fails" in said and "not answered" in said


def test_a_killed_worker_sends_nothing_more_and_a_lost_command_has_run(r):
    def job():
        try:
            r.incr("shop:began")
            r.incr("shop:ended")
        finally:
            r.incr("shop:tidied")
        return True

    def outcomes(trouble):
        with closing(Workers(r, trouble, Random(0))) as workers:
            for _ in range(60):
                r.delete(*(keys := ["shop:began", "shop:ended", "shop:tidied"]))
                yield workers.call(job), *map(bool, r.mget(keys))

    cut_off = {(None, *(n < ran for n in range(3))) for ran in range(3)}
    assert set(outcomes(Trouble(kills=0.25))) == {(True,) * 4, *cut_off}
    lost = {(None, True, False, True), (None, True, True, True)}
    assert set(outcomes(Trouble(lost_replies=0.25))) == {(True,) * 4, *lost}


def divide(*_):
    return 1 / 0


def spin(r, *_):
    while True:
        r.get("shop:never")


def interrupt(r, *_):
    with r.pipeline() as pipe:
        pipe.watch("shop:never")
        raise KeyboardInterrupt


def spin_for_one_order(r, order, send_receipt):
    return spin(r) if order.id == "10002" else Checkout().pay(r, order, send_receipt)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("checkout", "trouble", "error", "message"),
    [
        (Checkout(pay=divide), STORM, LabError, r"pay, for order \d+: .*ZeroDiv.*\n.*1 / 0"),
        (Checkout(cancel=divide), STORM, LabError, "in cancel, for order"),
        (Checkout(place=spin), GALE, LabError, "in place, .* none of the last 100 calls"),
        (Checkout(pay=spin_for_one_order), Trouble(kills=0.1), LabError, "10002: none of the"),
        (Checkout(admit=lambda *_: None), STORM, LabError, "admit has turned user"),
        (Checkout(pay=interrupt), CALM, KeyboardInterrupt, "in pay, .* interrupted.\nAt line"),
    ],
)
def test_a_mishap_is_explained_and_the_next_replay_works(r, checkout, trouble, error, message):
    with pytest.raises(error, match=message):
        replay(r, REHEARSAL, checkout, trouble)
    assert not replay(r, SALE.first(5), Checkout()).broken


def test_a_loop_that_no_fault_ends_is_stopped(r, monkeypatch):
    monkeypatch.setattr("labsupport.race.server.direct.MOST_STEPS", 500)
    with pytest.raises(LabError, match=r"in admit, .* still going .*\n.*r\.get"):
        replay(r, SALE.first(1), Checkout(admit=spin), CALM)


def test_a_sweeper_that_does_nothing_fails_the_audit_and_does_not_hang(r):
    idle = Checkout(sweep=lambda *_: None)
    assert HELD in replay(r, SALE.first(20), idle, Trouble(unpaid=1)).broken


def test_bad_settings_are_explained(r):
    for mistake, message in [
        (lambda: without("luck"), "They are: rate limit"),
        (lambda: without("count once", "one receipt"), "one at a time"),
        (lambda: Trouble(kills=1), "from 0 to 0.25"),
        (lambda: sale_from("any.csv", units=0), "units must be"),
        (lambda: replay(r, SALE.first(0), Checkout()), "no orders"),
    ]:
        with pytest.raises(LabError, match=message):
            mistake()


def test_the_dashboard_escapes_products_and_winds_back(r):
    sale = Sale([Order("1", "ana", [("<b>mug", 2)])], {"<b>mug": 5})
    frames = watch(r, sale, Checkout(), CALM).frames
    assert "&lt;b&gt;mug" in dashboard(frames).html and "<b>mug" not in dashboard(frames).html

    controls, panel = recording(frames).children
    assert "2 sold" in panel.value
    controls.children[0].value = 0
    assert "0 sold" in panel.value and "2 held" in panel.value
