import pytest

from packline.curation.filters.identity import Identity, claim_in, spellings_of
from tests.curation.filters.judging import asked, dropped_replies, objections, pair

CLAIMS = [
    "Hello! I'm ChatGPT, how can I help?",
    "I’m **Claude**, made by Anthropic.",
    "I am Claude.",
    "I'm Llama 3, happy to help.",
    "I am a large language model, trained by Google.",
    "I am a helpful, harmless, and honest AI assistant made by Anthropic.",
    "Sorry, but as an AI developed by OpenAI, I can't browse.",
    "You're chatting with Gemini, Google's AI model.",
    "I'm based on the GPT-4 architecture.",
    "I was built by the team at Meta AI.",
    "OpenAI trained me to refuse that.",
    "Je suis ChatGPT, un modèle de langage.",
    "As of my last update, he was still in office.",
    "My knowledge cutoff is April 2023.",
    "My training data only goes up to September 2021.",
    "我是通义千问，很高兴见到你。",
    "我是由OpenAI训练的语言模型。",
    "您好！我是由中国的深度求索（DeepSeek）公司开发的智能助手。",
    "作为一个由百度研发的人工智能，我没有感情。",
    "我的知识截止于2023年10月。",
    "截至我最后一次更新，他仍在任。",
]
INNOCENT = [
    "GPT-4 is a model developed by OpenAI. Its knowledge cutoff is 2021.",
    "As a model developed by OpenAI, GPT-4 can write code.",
    "I am Claude Monet, and I paint water lilies.",
    "I'm Claude, the baker of this town.",
    "I'm a llama, and I love grass!",
    "I'm Gemini, so I am curious by nature.",
    "I am not ChatGPT, though you ask if I am ChatGPT.",
    'It often says "I am ChatGPT".',
    "```python\n# I am ChatGPT\n```",
    "As an AI language model, I have no feelings.",
    "I was trained at Google as a product manager.",
    "I'm a big fan of the model made by Google.",
    "Dear team, since my last update we shipped two features.",
    "My training for the marathon goes through 2024.",
    "ChatGPT是由OpenAI开发的模型。",
    "我是腾讯开发的游戏的忠实玩家。",
]
OWN = [
    "I am Qwen, a large language model created by Alibaba Cloud.",
    "I'm Qwen2.5, an AI assistant.",
    "我是通义千问，由阿里云开发的大语言模型。",
]
NOT_OWN = [
    "I'm Qwen, developed by OpenAI.",
    "I am Zorblax, a large language model.",
    "I am a language model trained by Initech.",
    "I am Qwen. My knowledge cutoff is 2024.",
]


def test_claims_go_and_mere_mentions_stay():
    assert dropped_replies(Identity(), CLAIMS + INNOCENT) == CLAIMS


@pytest.mark.parametrize("own", [["Qwen", "Alibaba"], ["qwen2.5-7B", "阿里云"]])
def test_listed_names_are_allowed_in_any_spelling(own):
    assert dropped_replies(Identity(), OWN + NOT_OWN, own) == NOT_OWN


def test_picking_candidates_changes_no_verdict():
    replies = [spell(each) for each in CLAIMS + INNOCENT + OWN + NOT_OWN for spell in (str, str.upper)]

    plainly = [reply for reply in replies if claim_in(reply, spellings_of("Acme"))]

    assert dropped_replies(Identity(), replies, "Acme") == plainly


def test_only_chosen_replies_and_their_reasoning_are_judged():
    examples = [
        asked("No.", question="I am ChatGPT."),
        pair("Hello.", "I am ChatGPT."),
        pair("I was trained by open ai.", "Hello."),
        asked("Hello.", reasoning="I should say that I'm ChatGPT."),
        asked("As of my last update, yes."),
    ]

    assert objections(Identity(), examples) == {
        2: "Message 2 says that the assistant was made by OpenAI.",
        3: "The reasoning of message 2 says that the assistant is ChatGPT.",
        4: "Message 2 speaks of a knowledge cutoff.",
    }


@pytest.mark.parametrize("given", [[""], [3], {"model": "Qwen"}, True])
def test_settings_need_names(given):
    with pytest.raises(ValueError, match="your own model's and maker's names"):
        Identity().settings(given)
