"""Times decoding on one CPU thread with and without drafts, and checks that the text is the same.

Usage: time_drafts.py build/hearth MODEL [ROUNDS]

The settings take turns. Processor time runs from the first byte of the reply to the end of the
program; on a busy machine it is far steadier than the clock.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

EDIT = """\
In this function, rename the variable `total` to `subtotal`. \
Reply with the whole function and nothing else.

```python
def build_invoice(order, customer, rates):
    if not order.items:
        raise ValueError("the order is empty")
    lines = []
    total = 0
    for item in order.items:
        if item.quantity <= 0:
            continue
        price = item.unit_price * item.quantity
        if item.quantity >= 10:
            price = price * 0.95
        lines.append((item.name, item.quantity, price))
        total += price

    discount = 0
    if customer.is_member:
        discount = total * 0.1
    elif order.coupon:
        discount = min(order.coupon.value, total)

    shipping = 0
    if total < 50:
        shipping = 5
    if order.express:
        shipping += 15

    rate = rates.get(customer.country, 0)
    tax = (total - discount) * rate
    due = total - discount + shipping + tax

    return {
        "customer": customer.name,
        "lines": lines,
        "discount": round(discount, 2),
        "shipping": shipping,
        "tax": round(tax, 2),
        "due": round(due, 2),
    }
```
"""
PROMPTS = {
    "edit": (EDIT, 400),
    "question": ("Why is the sky blue, and why are sunsets red?\n", 128),
}
SPECS = ("0", "auto", "7")


@dataclass
class Reply:
    text: bytes
    processor: float
    clock: float
    drafts: str


def decode(program: str, model: str, prompt: str, most: int, spec: str) -> Reply:
    command = [program, "run", model, "-p", prompt, "-n", str(most), "--spec", spec, "--temp", "0"]
    command += ["--device", "cpu", "--pool-workers", "1", "--max-context", "2048"]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        assert child.stdout and child.stderr
        text = child.stdout.read(1)
        before = int(Path(f"/proc/{child.pid}/schedstat").read_text().split()[0]) / 1e9
        text += child.stdout.read()
        log = child.stderr.read().decode()
        usage = os.wait4(child.pid, 0)[2]
    summary = re.search(r"wrote \d+ in ([\d.]+) s[^;\]]*(?:; (\d+ of \d+))?", log)
    if not summary:
        sys.exit(log)
    return Reply(
        text, usage.ru_utime + usage.ru_stime - before, float(summary[1]), summary[2] or ""
    )


def spread(values: list[float]) -> str:
    return f"{median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def main(program: str, model: str, rounds: str = "5") -> None:
    print("prompt | --spec | processor s | speed-up | clock s | accepted")
    for name, (prompt, most) in PROMPTS.items():
        turns = [
            {spec: decode(program, model, prompt, most, spec) for spec in SPECS}
            for _ in range(int(rounds))
        ]
        if len({reply.text for turn in turns for reply in turn.values()}) > 1:
            sys.exit(f"the replies to the {name} differ")
        for spec in SPECS:
            processor = spread([turn[spec].processor for turn in turns])
            gain = spread([turn["0"].processor / turn[spec].processor for turn in turns])
            clock = spread([turn[spec].clock for turn in turns])
            drafts = ", ".join(sorted({turn[spec].drafts for turn in turns}))
            print(name, spec, processor, gain, clock, drafts, sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
