"""A made-up shop's help pages, model-labelled queries, and a small local LLM, for the notebooks."""

import os
import threading
import warnings
from functools import cache

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
warnings.filterwarnings("ignore", message="IProgress not found")

PAGES = {
    "returns": "You can return any item within 30 days for a full refund.",
    "refund-time": "A refund reaches your bank account five working days after we get the item.",
    "delivery": "Delivery takes three to five working days. A courier brings the parcel.",
    "abroad": "We deliver to Ireland, France and Germany for a flat fee of 12 euros.",
    "tracking": "The dispatch email holds a link for tracking your parcel.",
    "damaged": "If an item arrives damaged, send us a photo and we will replace it.",
    "cancel": "An order can be cancelled from the orders page until it is dispatched.",
    "password": "Reset your password from the account settings page.",
    "close": "To close your account and erase your data, write to the privacy team.",
    "support": "Our support team answers by email from Monday to Friday.",
    "vouchers": "Gift vouchers are valid for twelve months and cannot be exchanged for cash.",
    "warranty": "The warranty covers manufacturing defects for two years.",
    "payment": "We accept debit cards, credit cards and bank transfers.",
    "invoice": "A VAT invoice can be downloaded from the orders page.",
    "students": "Students get a ten percent discount with a valid university card.",
    "newsletter": "To stop the newsletter, use the unsubscribe link at its foot.",
}

PARAPHRASES = {
    "can I get my money back": "returns",
    "how soon am I reimbursed": "refund-time",
    "shipping time": "delivery",
    "do you ship overseas": "abroad",
    "where is my package right now": "tracking",
    "it came broken": "damaged",
    "I changed my mind before you sent it": "cancel",
    "forgot my login": "password",
    "delete everything you know about me": "close",
    "when can I contact customer service": "support",
    "does my coupon expire": "vouchers",
    "how long is the guarantee": "warranty",
    "can I pay with Visa": "payment",
    "I need a receipt for my taxes": "invoice",
    "is it cheaper for undergraduates": "students",
    "too many marketing emails": "newsletter",
}

_PARTS = ["card", "session", "address", "voucher", "basket", "invoice"]
_FAULTS = ["was declined", "has expired", "is locked", "could not be found"]
_REMEDIES = ["Try again in an hour", "Sign in again", "Write to support", "Start a new order"]
_CODES = [f"4{a}{b}{c}" for a in "0123" for b in "0123" for c in "0123" if len({a, b, c}) == 3]
ERRORS = {
    f"ERR-{code}": f"ERR-{code}: the {_PARTS[n % 6]} {_FAULTS[n // 6]}. {_REMEDIES[n % 4]}."
    for n, code in enumerate(_CODES)
}
DOCUMENTS = PAGES | ERRORS
LABELS = PARAPHRASES | {f"what does {code} mean": code for code in ERRORS}


_one_at_a_time = threading.Lock()


@cache
def _model():
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = "google/flan-t5-base"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    return transformers.AutoTokenizer.from_pretrained(name), model


def generate(prompt):
    with _one_at_a_time:
        tokenizer, model = _model()
        output = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=30)
        return tokenizer.decode(output[0], skip_special_tokens=True)
