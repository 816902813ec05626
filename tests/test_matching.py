"""What the words of a query find. These need no model."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybrid_retriever import Analyzer, Document, HybridIndex
from hybrid_retriever.search.keywords import KeywordSearch
from hybrid_retriever.text.languages import detect_language, is_foreign
from tests.samples import WordEmbedder, ids

GERMAN = [
    "Die Häuser in der Altstadt wurden nach dem Krieg wieder aufgebaut.",
    "Wir liefern die Bestellung innerhalb von drei Tagen, wenn sie auf Lager ist.",
]


def found(texts, query, **options):
    search = KeywordSearch([Document("", text) for text in texts], **options)
    return [hit.text for hit in search.search(query, k=10)]


@pytest.mark.parametrize("others", [[], ["parcel lost"]])
def test_a_match_in_a_tiny_corpus_is_found(others):
    assert found(["card declined", *others], "declined") == ["card declined"]


def test_documents_without_a_query_word_are_never_returned():
    assert found(["card declined", "parcel lost"], "zebra") == []


@pytest.mark.parametrize(
    ("query", "document"),
    [
        ("退款", "如果商品有问题可以申请退款服务"),
        ("猫", "我家的猫很可爱"),
        ("返品", "商品の返品は三十日以内にお願いします"),
        ("환불", "상품을환불받을수있습니다"),
        ("คืนเงิน", "ลูกค้าสามารถขอคืนเงินได้ภายในสามสิบวัน"),
        ("वापसी", "सामान की वापसी तीस दिन में करें"),
        ("книгами", "Эта книга лежит на столе"),
        ("Mu\u0308ller", "Frau Müller"),
        ("MÜLLER", "Frau Mu\u0308ller"),
        ("Muller", "Frau Müller"),
        ("Müller", "Mr Muller's desk"),
        ("ＡＢＣ１２３", "model ABC123"),
        ("abc123", "型号ＡＢＣ１２３有货"),
        ("get_user_id", "call getUserId first"),
        ("getUserId", "call get_user_id first"),
        ("getuserid", "call self.get_user_id() first"),
        ("email", "send an e-mail"),
        ("3.11", "needs 3.11.7"),
        ("1000000", "over 1,000,000 sold"),
        ("to be or not to be", "To be or not to be"),
        ("pasword", "reset your password"),
        ("recieve", "you will receive it"),
    ],
)
def test_spellings_and_scripts(query, document):
    assert found(["parcel lost in transit", document], query)[0] == document


@pytest.mark.parametrize(
    ("query", "right", "wrong"),
    [
        ("C++", "A guide to C++ templates", "A guide to C# and C generics in C#"),
        ("C#", "A guide to C# generics", "C++ and C, a guide to C++"),
        (".NET", "Deploying .NET services at scale", "A net, a fishing net"),
        ("v2.10.1", "Release v2.10.1 fixes a leak", "Release v2.1.10"),
        ("2.10.1", "Release v2.10.1 fixes a leak", "Release v2.1.10"),
        ("IT department", "Call the IT department for help", "It is the legal department"),
        ("The Who", "The Who played in Leeds that winter", "Who is the owner? The one who pays"),
        ("getUserId", "getUserId returns the number of whoever signed in", "getUserIds"),
        ("heat pump", "a heat pump saves coal", "a pump saves coal heat"),
    ],
)
def test_near_spellings_rank_below(query, right, wrong):
    assert found([wrong, right, "parcel lost"], query)[0] == right


@pytest.mark.parametrize("texts", [[], [""], ["", "the of and", "  "]])
def test_a_corpus_without_words_gives_nothing_and_can_grow(index, texts):
    index.add(texts)
    for query in ("the", "refund"):
        assert not index.search(query, mode="lexical")
        assert not index.search(query)
    index.add(["refund policy"], ["r"])
    assert ids(index.search("refund"))[0] == "r"


def test_the_language_is_detected_and_can_be_set():
    assert found(GERMAN, "Haus") == GERMAN[:1]
    assert found(GERMAN, "Haus", language="english") == []
    with pytest.raises(ValueError, match="Unknown language 'klingon'"):
        HybridIndex(language="klingon")


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("fr", "Nous livrons votre commande dans les trois jours, et vous pouvez la renvoyer."),
        ("es", "Enviamos su pedido en tres días y usted puede devolverlo cuando quiera."),
        ("ja", "商品の返品は三十日以内にお願いします"),
        ("en", "def parse(data): return data.split(',')"),
        ("en", "Sony DVD 16GB"),
    ],
)
def test_detection(code, text):
    assert detect_language([text]) == code


def test_foreign_queries_are_recognised():
    assert is_foreign("Wie bekomme ich mein Geld zurück?", "en")
    assert is_foreign("如何退款", "en")
    assert not is_foreign("best pizza in Naples", "en")


def test_the_language_follows_a_growing_corpus(index):
    index.add(["Hello"])
    assert index.language == "en"
    index.add(GERMAN)
    assert index.language == "de"
    assert index.search("Haus", mode="lexical")[0].text == GERMAN[0]


def test_a_custom_analyzer_is_used():
    with HybridIndex(embedder=WordEmbedder(), analyzer=str.split) as index:
        index.add(["Refund policy", "refund policy"], ["upper", "lower"])
        assert ids(index.search("Refund", mode="lexical")) == ["upper"]


@given(st.text(st.one_of(st.characters(codec="utf-8"), st.sampled_from("aZ09-_.'/:@+# "))))
def test_any_text_is_analysed(text):
    for analyzer in (Analyzer(), Analyzer("fr")):
        assert all(analyzer(text))
        assert set(analyzer.parse(text).words) <= set(analyzer.parse(text).weights)


@pytest.mark.parametrize("unit", ["A", "a-", "1", "1 ", "1234 ", "aB", "_", "a.", "1.", "字"])
def test_endless_tokens_give_a_linear_number_of_terms(unit):
    text = unit * (100_000 // len(unit))
    assert len(Analyzer()(text)) <= 2 * len(text)
    assert len(Analyzer().parse(text).identifiers) <= 64
