"""What the words of a query find. These need no model."""

from importlib.metadata import version

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybrid_retriever import Analyzer, Document, HybridIndex
from hybrid_retriever.search.keywords import KeywordSearch
from hybrid_retriever.text import analyzer
from hybrid_retriever.text.languages import detect_language, is_foreign
from tests.samples import FILLER, GERMAN, WordEmbedder, ids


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
        ("photosynthesis", "leaves do photo-\nsynthesis"),
        ("photosynthesis", "leaves do photo\u00ad\nsynthesis"),
        ("Schroeder", "Frau Schröder"),
        ("Schröder", "Mr Schroeder"),
        ("كتاب", "این کتاب خوب است"),
        ("7731", "رقم ٧٧٣١"),
        ("מכתב", "זה כתוב ובמכתב"),
        ("醫院", "医院在学校旁边"),
        ("ねずみ", "ネズミが出ました"),
        ("🎉", "we shipped🎉"),
        ("♻", "bins \u267b\ufe0f"),
        ("skylark", "the Sky Lark hotel"),
        ("sky lark", "the Skylark hotel"),
        ("elast", "we index with Elasticsearch"),
        ("cortisone", "a hydrocortisone cream"),
        ("9fceb02", "commit 9fceb02d0ae598e95dc970b74767f19372d61af8"),
        ("SOC2", "audited for SOC 2"),
        ("PEP-8", "follow PEP 8"),
        ("OAuth2", "sign in by OAuth 2.0"),
        ("python3", "needs Python 3.11"),
        ("401k", "your 401(k) plan"),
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
        ("+44 20 7946 0018", "Ring 020 7946 0018 by day", "Ring 020 7946 0081 or 44"),
        ("2125550188", "Call (212) 555-0188 by day", "Call (212) 555-0881"),
        ("5310,40", "Pay 5.310,40 by Friday", "Pay 310,40"),
        ("5.310,40", "Pay 5,310.40 by Friday", "Pay 5 or 310,40"),
        ("7 April 2023", "Signed on 2023-04-07 in Leeds", "Signed on 2023-07-04"),
        ("2023-04-07", "Signed on April 7th, 2023 in Leeds", "Signed on 2023-07-04"),
        ("07.04.2023", "Signed on 7 Apr 2023 in Leeds", "Signed on July 4, 2023"),
        ("section 8(2)", "8(2)(a) The owner pays", "2(8) The owner pays 8 or 2"),
        ("--quiet", "Pass --quiet to print less of it", "quiet, a quiet run"),
        ("-R", "Use -R to descend into folders", "Use -r"),
        ('"terms of use"', "Read all the long terms of use first", "use terms, terms use"),
        ('"東京の天気"', "明日の東京の天気は晴れです", "天気の東京の天"),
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
    assert "haus/de" in Analyzer()(GERMAN[0])
    assert "hauser" in Analyzer("english")(GERMAN[0])
    assert found(["Häuser", "Hausaufgaben"], "Haus", language="german")[0] == "Häuser"
    with pytest.raises(ValueError, match="Unknown language 'klingon'"):
        HybridIndex(language="klingon")


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("fr", "Nous livrons votre commande dans les trois jours, et vous pouvez la renvoyer."),
        ("es", "Enviamos su pedido en tres días y usted puede devolverlo cuando quiera."),
        ("ja", "商品の返品は三十日以内にお願いします"),
        (None, "def parse(data): return data.split(',')"),
        (None, "Sony DVD 16GB"),
    ],
)
def test_detection(code, text):
    assert detect_language(text) == code


def test_foreign_queries_are_recognised():
    assert is_foreign("Wie bekomme ich mein Geld zurück?", "en")
    assert is_foreign("如何退款", "en")
    assert not is_foreign("best pizza in Naples", "en")


def test_two_known_words_also_find_them_written_as_one():
    texts = ["Bluefern tea", "blue cheese", "a potted fern"]
    assert "Bluefern tea" in found(texts, "blue fern")


def test_a_quoted_phrase_without_holders_falls_back_to_its_words():
    assert found(["use these terms", "parcel lost"], '"terms of use"') == ["use these terms"]


def test_copies_go_after_the_other_good_hits():
    texts = ["Parcels are sent by post."] * 5 + ["Large parcels are sent by van.", *FILLER]
    assert found(texts, "parcels sent") == [texts[0], texts[5], *texts[1:5]]


def test_each_document_has_its_own_language(index):
    french = "Nous livrons les commandes dans les trois jours, et vous pouvez les renvoyer."
    index.add(
        ["We offer free shipping on all of the orders.", french, *GERMAN], "en fr de x".split()
    )
    assert index.language == "de"
    for query, id_ in (("ship", "en"), ("livrer une commande", "fr"), ("das Haus", "de")):
        assert ids(index.search(query, mode="lexical")) == [id_]


def test_one_languages_stems_never_meet_anothers():
    swedish = "Det är inte så att vi har en bil, men de som bor här kan också gå."
    assert found(["We have a plan for it.", swedish], "planet") == []


@pytest.mark.parametrize("query", ["ship", "die casting", "Häuser", "altst", "shiping", "ERR-4012"])
def test_another_tenants_documents_change_nothing(index, query):
    def seen():
        result = index.search(query, 10, {"tenant": "a"}, mode="lexical")
        return result.hits, result.abstained, result.notes

    index.add(["Free shipping.", "We do die casting for all of them."], None, [{"tenant": "a"}] * 2)
    before = seen()
    theirs = [f"{GERMAN[n % 2]} ERR-{4000 + n} shiping" for n in range(50)]
    index.add(theirs, metadatas=[{"tenant": "b"}] * 50)
    assert seen() == before


def test_postings_are_rebuilt_when_the_stemmers_release_changes(tmp_path, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(analyzer, "_table_versions", lambda: "an older release")
        older.setattr(Analyzer, "__call__", lambda self, text: ["univers_old"])
        with HybridIndex(tmp_path, WordEmbedder()) as index:
            index.add(["the university"])
    with HybridIndex(tmp_path, WordEmbedder()) as index:
        assert index.search("university", mode="lexical")
    assert version("PyStemmer") in Analyzer().stamp


def test_a_custom_analyzer_is_used():
    with HybridIndex(embedder=WordEmbedder(), analyzer=str.split) as index:
        index.add(["Refund policy", "refund policy"], ["upper", "lower"])
        assert ids(index.search("Refund", mode="lexical")) == ["upper"]


@given(st.text(st.one_of(st.characters(codec="utf-8"), st.sampled_from("aZ09-_.,'/:@+# ()\"\n"))))
def test_any_text_is_analysed_and_finds_itself(text):
    for language in (None, "fr"):
        assert all(terms := Analyzer(language)(text))
        hits = found([text, *GERMAN], text, language=language)
        assert text in hits or all(term[0] == "∅" for term in terms)


@pytest.mark.parametrize(
    "unit", ["A", "a-", "1", "1 ", "1234 ", "aB", "_", "a.", "1.", "字", "1(1)", "A1 ", "a 1 "]
)
def test_endless_tokens_give_a_linear_number_of_terms(unit):
    text = unit * (100_000 // len(unit))
    assert len(Analyzer()(text)) <= 2 * len(text)
    assert len(Analyzer().parse(text, {}).keys) <= 70


def test_an_acronym_is_spelt_out_in_the_open_and_an_everyday_word_is_not():
    texts = [
        "Refunds take five days.",
        "Refunds for late orders need genuine receipts.",
        "Our service level agreement promises a reply within an hour.",
    ]
    with HybridIndex() as index:
        index.add(texts)
        result = index.search("how long do refunds take")
        assert result[0].text == texts[0] and "acronym" not in str(result.explain())
        result = index.search("what does the sla promise")
        assert result[0].text == texts[2]
        assert 'for "what does the service level agreement promise"' in str(result.explain())
