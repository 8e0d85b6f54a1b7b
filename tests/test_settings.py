import pytest

from fedrock import settings
from fedrock.errors import UsageError
from fedrock.federation.templates import load_plan, plan_text

PLAN = "task: custom  # what to train\nrounds: 4\nprivacy:\n  epsilon: 2  # agreed\n  delta: 1e-6\n"


@pytest.fixture
def plan(tmp_path):
    path = tmp_path / "min plån.yaml"
    path.write_text(PLAN)
    return path


def test_yaml_saved_on_windows_gives_the_same_plan(plan):
    clean = load_plan(plan, {"privacy.noise": "shared"})
    plan.write_bytes(PLAN.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_plan(plan, {"privacy.noise": "Shared"}) == clean
    assert clean.privacy.delta == 1e-6


def test_setting_a_key_keeps_the_comments(plan):
    text = plan_text(plan, {"privacy.epsilon": 1.5, "deadline": "2d", "a.b": [1, "x: y"]})
    assert "epsilon: 1.5  # agreed" in text
    assert "# what to train" in text
    assert settings.parse_mapping(text, "plan")["a"] == {"b": [1, "x: y"]}


@pytest.mark.parametrize("value", ["no", "1e3", "007", "a # b", "two\nlines", "C:\\data\\é", "null", "{x}"])
def test_text_that_is_set_stays_text(value):
    assert settings.parse_mapping(settings.edit("name: site  # it\n", {"name": value}), "")["name"] == value


def test_only_the_word_switches_privacy_off(plan):
    assert load_plan(plan, dict([settings.parse_assignment("privacy=off")])).privacy is None
    assert load_plan(plan, dict([settings.parse_assignment("privacy=")])).privacy.epsilon == 3
    with pytest.raises(UsageError, match="epsilon"):
        load_plan(plan, {"privacy.epsilon": float("inf")})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: &a0 [x, x]\n" + "".join(f"a{n}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "aliases"),
        ("a: &a [*a]", "aliases"),
        ("a: " + "[" * 50_000, "nested"),
        ("#" * 300_000, "limit"),
        ("rounds: 1\nrounds: 2", "set twice"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a:\n\tb: 1", "line 2"),
        ("- a", "key: value"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_or_oversized_yaml_is_refused_with_its_cause(plan, text, cause):
    plan.write_text(text)
    with pytest.raises(UsageError, match=cause):
        load_plan(plan)
