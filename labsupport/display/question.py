"""A prediction: commit to an answer, and only then see the reason."""

from functools import partial

import ipywidgets

from labsupport.checking.exercise import Question
from labsupport.display.card import Card, boxed, inline, sentence
from labsupport.display.controls import Panel, button, row
from labsupport.display.live import show_live

# The next cell and the text after it would give the answer away. They are blurred until the learner
# chooses, runs that cell or edits it. Run All therefore blurs nothing.
ASKING = ".jp-Cell:has(.lab-asking)"
UNRUN = ".jp-mod-noOutputs:not(:has(.cm-focused))"
NEXT = f":is({ASKING} + {UNRUN}, {ASKING} + .jp-MarkdownCell + {UNRUN})"
VEIL = f"""<span class="lab-asking"></span><style>
{NEXT} .jp-InputArea-editor,
{NEXT} + .jp-MarkdownCell .jp-MarkdownOutput {{ filter: blur(5px); }}
{NEXT} .jp-InputArea::after {{
  content: "Choose an answer above, or run this cell.";
  position: absolute; top: 12px; left: 50%; transform: translateX(-50%); padding: 0 8px;
  background: var(--jp-layout-color1); color: var(--jp-ui-font-color1); pointer-events: none;
}}
</style>"""


def ask(question: Question) -> None:
    asked, panel, reply = sentence(question.text, "Predict."), Panel(), Panel()
    panel.draw(asked)
    reply.value = VEIL

    def choose(option: str) -> None:
        right = option == question.right
        lead = (
            f"Right: “{option}”."
            if right
            else f"You chose “{option}”. The answer is “{question.right}”."
        )
        reply.draw(boxed(sentence(question.why, lead), "good" if right else "warn"))

    buttons = [
        button(option.replace("`", ""), partial(choose, option)) for option in question.options
    ]
    options = "".join(f"<li>{inline(option)}</li>" for option in question.options)
    reason = sentence(question.why, f"{question.right}.").html
    static = Card(
        "\n".join(f"- {option}" for option in question.options),
        f"<ul>{options}</ul><details><summary>The answer</summary>{reason}</details>",
    )
    show_live(
        boxed(asked + static, "info"),
        ipywidgets.VBox([panel, row(*buttons), reply]),
        uses_the_lab=False,
    )
