"""Documents, images and blocks that a provider would reject as their tools return them."""

import base64
import io

import pypdf
import pytest
from PIL import Image

import toolfan
from formats.providers import turn, validate
from support.anthropic_rules import check_request
from support.mock_anthropic import message, tool_use

RETURNED = []


@pytest.fixture(scope="module")
def fan():
    def give(which: int = 0):
        return RETURNED[which]

    worker = toolfan.Worker()
    worker.read(give)
    for member in ("navigate", "list_tabs", "new_tab"):
        worker.read(give, name=member, toolset="browser")
    with toolfan.local(worker) as client:
        yield client


def reply(fan, *values, member=None):
    """The result of each value, in a reply that has passed the provider's rules."""
    RETURNED[:] = values
    toolset = {"toolset_name": "browser"} if member else {}
    calls = [tool_use(member or "give", which=at) | toolset for at in range(len(values))]
    messages = fan.execute(message(*calls)).messages
    check_request({"messages": [{"role": "assistant", "content": calls}, *messages]})
    return messages[0]["content"]


def pdf(pages=1, **encryption):
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for _ in range(pages):
        writer.add_blank_page(72, 72)
    writer.add_metadata({"/Title": "Invoice"})
    if encryption:
        writer.encrypt(**encryption)
    writer.write(file)
    return file.getvalue()


def document(data):
    encoded = base64.b64encode(data).decode()
    source = {"type": "base64", "media_type": "application/pdf", "data": encoded}
    return toolfan.Block({"type": "document", "source": source})


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (pdf(3)[:-200], "not a whole PDF"),
        (pdf(3)[:-7], "not a whole PDF"),
        (pdf(3)[: len(pdf(3)) // 2] + b"\n%%EOF\n", "not a whole PDF"),
        (pdf(3)[: len(pdf(3)) // 2] + pdf(3)[-22:], "not a whole PDF"),
        (pdf(3) + b"% update\n9 0 obj\n<< /Length 500 >>\nstream\nabc", "not a whole PDF"),
        (b"%PDF-1.7\n<html>Please sign in</html>\n%%EOF", "not a whole PDF"),
        (pdf(0), "not a whole PDF"),
        (pdf(user_password="x", algorithm="RC4-128"), "password"),
        (pdf(user_password="x", algorithm="AES-256"), "password"),
        (pdf(101), "101 pages"),
    ],
    ids=[
        "cut",
        "no end",
        "half",
        "hole",
        "cut update",
        "no objects",
        "no pages",
        "rc4",
        "aes",
        "long",
    ],
)
def test_a_pdf_that_cannot_be_sent_becomes_a_note(fan, data, reason):
    (result,) = reply(fan, ["Here it is.", document(data)])
    text, note = result["content"]
    assert text["text"] == "Here it is."
    assert note["text"].startswith("[document omitted:")
    assert reason in note["text"]


def test_pdfs_arrive_unchanged_until_the_replys_pages_are_used_up(fan):
    sent = [document(pdf(60) + b"\0" * 2000), document(pdf(60)), document(pdf(40) + b"<p>")]
    first, second, third = (result["content"][0] for result in reply(fan, *sent))
    assert (first, third) == (sent[0].fields, sent[2].fields)
    assert "60 pages" in second["text"]


@pytest.mark.parametrize("algorithm", ["RC4-128", "AES-128", "AES-256"])
def test_a_pdf_that_opens_without_a_password_is_sent_without_encryption(fan, algorithm):
    (result,) = reply(
        fan, document(pdf(2, user_password="", owner_password="x", algorithm=algorithm))
    )
    sent = pypdf.PdfReader(io.BytesIO(base64.b64decode(result["content"][0]["source"]["data"])))
    assert (sent.is_encrypted, len(sent.pages), sent.metadata.title) == (False, 2, "Invoice")


def test_a_reference_stands_only_among_references(fan):
    reference = toolfan.Block({"type": "tool_reference", "tool_name": "give"})
    alone, mixed = reply(fan, [reference, reference], ["Ticket 7 is open.", reference])
    assert alone["content"] == [reference.fields] * 2
    assert [block["text"] for block in mixed["content"]] == [
        "Ticket 7 is open.",
        "[reference to the tool give]",
    ]


def tab(tab_id, active=False, **fields):
    return {"tab_id": tab_id, "title": "", "url": "about:blank", "active": active, **fields}


def state(*tabs, **fields):
    return toolfan.Block({"type": "browser_state", "tabs": list(tabs), **fields})


def test_a_tab_action_is_answered_by_its_state_alone(fan):
    (result,) = reply(fan, ["Two tabs.", state(tab("a", True), tab("b"))], member="list_tabs")
    assert [it["tab_id"] for it in result["content"][0]["tabs"]] == ["a", "b"]
    (result,) = reply(fan, state(tab("a"), tab("b", True)), member="new_tab")
    assert result["content"][0]["state_changes"] == [{"type": "tab_opened", "tab_id": "b"}]


@pytest.mark.parametrize("value", ["Two tabs.", None, state(tab("a", True), tab("b", True))])
def test_a_tab_action_without_a_valid_state_is_an_error_that_says_it_ran(fan, value):
    (result,) = reply(fan, value, member="list_tabs")
    assert result["is_error"]
    assert "The action ran" in result["content"][-1]["text"]


def test_a_state_is_brought_within_the_providers_limits(fan):
    long = tab("a", title="One\n\u2028two" + "é" * 5000, url="https://example.com/" + "x" * 5000)
    tabs = [long, long, *(tab(str(at)) for at in range(150)), tab("last", True)]
    download = {"download_id": "d", "url": "https://example.com/\r"}
    changes = [
        {"type": "tab_opened", "tab_id": "closed since"},
        *[{"type": "tab_opened", "tab_id": "a"}] * 2,
        {"type": "download_started", **download},
        {"type": "download_completed", "path": "a\nb", **download},
    ]
    (result,) = reply(fan, ["Done.", state(*tabs, state_changes=changes)], member="navigate")
    text, sent = result["content"]
    assert (text["text"], len(sent["tabs"]), sent["tabs"][-1]["tab_id"]) == ("Done.", 100, "last")
    assert sent["tabs"][0]["title"].startswith("One two")
    assert sent["tabs"][0]["url"].startswith("…https://example.com/")
    assert sent["state_changes"] == [
        {"type": "tab_opened", "tab_id": "a"},
        {"type": "download_completed", "download_id": "d", "url": "https://example.com/"},
    ]


def picture(format, *colours):
    first, *others = (Image.new("RGB", (8, 8), colour) for colour in colours)
    file = io.BytesIO()
    first.save(file, format, save_all=bool(others), append_images=others, lossless=True)
    return file.getvalue()


def sent_image(fan, format, data):
    RETURNED[:] = [toolfan.Image(data)]
    answer = fan.execute(turn(format, ("give", {})))
    validate(format, messages=answer.messages)
    sent = answer.results[0].content[0].data
    assert base64.b64encode(sent).decode() in answer.messages_json
    return Image.open(io.BytesIO(sent)), answer.results[0].text


@pytest.mark.parametrize("kind", ["GIF", "WEBP"])
@pytest.mark.parametrize("format", ["openai_chat", "openai_responses", "gemini"])
def test_an_animation_becomes_its_first_frame(fan, format, kind):
    image, note = sent_image(fan, format, picture(kind, "red", "blue"))
    assert (image.format, image.convert("RGB").getpixel((0, 0))) == ("PNG", (255, 0, 0))
    assert "first frame" in note


def test_a_still_gif_is_converted_only_for_gemini(fan):
    sent = [sent_image(fan, it, picture("GIF", "red")) for it in ("openai_chat", "gemini")]
    assert [(image.format, note) for image, note in sent] == [("GIF", ""), ("PNG", "")]


@pytest.mark.parametrize(
    "model", [{"modelVersion": "gemini-2.5-flash"}, {"model_version": "models/gemini-2.0-flash"}]
)
def test_images_follow_the_results_for_a_gemini_that_takes_none_inside(fan, model):
    RETURNED[:] = [toolfan.Image(picture("PNG", "red")), "plain"]
    response = turn("gemini", ("give", {}), ("give", {"which": 1}))
    results, images = messages = fan.execute(response | model).messages
    validate("gemini", messages=messages)
    assert [set(part["functionResponse"]) for part in results["parts"]] == [
        {"name", "response"}
    ] * 2
    assert [list(part) for part in images["parts"]] == [["text"], ["inlineData"]]
    (inside,) = fan.execute(response | {"modelVersion": "gemini-3.5-flash"}).messages
    assert inside["parts"][0]["functionResponse"]["parts"] == images["parts"][1:]
