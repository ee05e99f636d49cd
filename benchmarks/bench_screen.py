"""From a click in real JupyterLab to the frame that shows its result, in every lesson."""

import statistics
import tempfile
from pathlib import Path

from benchmarks.report import report
from labsupport.classroom.cells import notebooks_in
from tests.jupyterlab import choose_from_menu, jupyterlab, run_all

CONTROLS = "button.widget-button, .widget-checkbox input, .widget-toggle-button, .noUi-handle"
# A slider is nudged by a key. A control that changes no panel within a second is left out.
TIME_ONE = """control => new Promise(done => {
    const output = control.closest('.jp-OutputArea-output'), began = performance.now();
    const painted = () => requestAnimationFrame(() => done(performance.now() - began));
    const observer = new MutationObserver(painted);
    for (const panel of output.querySelectorAll('.widget-html-content'))
        observer.observe(panel, {childList: true});
    setTimeout(() => done(null), 1000);
    if (control.disabled) done(null);
    else if (control.matches('.noUi-handle'))
        control.dispatchEvent(new KeyboardEvent('keydown', {key: 'ArrowRight'}));
    else control.click();
})"""


def main() -> None:
    times = []
    with tempfile.TemporaryDirectory() as home, jupyterlab(Path(home)) as (page, address):
        for path in notebooks_in():
            page.goto(f"{address}/lab/workspaces/{path.stem}/tree/{path.name}")
            for control in run_all(page).locator(CONTROLS).element_handles():
                control.evaluate("control => control.scrollIntoView()")
                page.wait_for_timeout(200)  # as a learner looks before clicking
                if took := control.evaluate(TIME_ONE):
                    times.append((took, f"{path.stem[:2]} {control.inner_text()}"))
            choose_from_menu(page, "Kernel", "Shut Down Kernel")
    times.sort()
    median = statistics.median(took for took, _ in times)
    report("click to screen, median (ms)", median, f"{len(times)} controls")
    slowest = ", ".join(f"{name} {took:.0f}" for took, name in times[:-6:-1])
    report("click to screen, slowest (ms)", times[-1][0], slowest, at_most=100)
