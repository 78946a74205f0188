import pytest

from codewhale.config.loading import load_config
from codewhale.config.overview import Overview
from tests.support.calls import sh


@pytest.mark.parametrize(
    "text",
    [
        'mode = "full"',
        'permissions.allow = ["shell"]',
        'providers.local.base_url = "http://127.0.0.1:1"',
        'hooks = [{event = "prompt", command = "true"}]',
        'mcp.docs.command = "true"',
        'machines.box.command = ["true"]',
        "sandbox.network = true",
        "agents.max_steps = 500",
    ],
)
def test_what_widens_rights_waits_for_trust(home, text):
    own = load_config(home.repo).settings
    home.put("codewhale.toml", text)
    config = load_config(home.repo)
    assert config.settings == own and "ignored until you trust" in Overview.of(config).trust_notice()
    Overview.of(config).trust()
    trusted = load_config(home.repo)
    assert trusted.settings != own and Overview.of(trusted).trust_notice() is None


def test_what_narrows_holds_at_once_and_adds_to_the_users_rules(home):
    home.settings('[permissions]\ndeny = ["fetch"]')
    home.put("codewhale.toml", 'permissions.deny = ["shell"]\nagents.max_steps = 5\nbudget.max_cost = 1')
    home.put(".git/HEAD", "")
    config = load_config(home.put("sub/f", "").parent)
    assert (
        config.settings.permissions.deny == ["fetch", "shell"] and Overview.of(config).trust_notice() is None
    )
    assert (config.settings.agents.max_steps, config.settings.budget.max_cost) == (5, 1)


@pytest.mark.parametrize(
    ("name", "text", "stays"),
    [
        ("codewhale.toml", '# a note\r\nmode = "edit"\r\ntheme = "light"', True),
        ("codewhale.toml", 'mode = "full"', False),
        (".mcp.json", '{"mcpServers": {"a": {"type": "stdio", "command": "true"}}}', False),
    ],
)
def test_trust_lapses_when_what_was_trusted_changes(home, name, text, stays):
    home.put("codewhale.toml", 'mode = "edit"')
    Overview.of(load_config(home.repo)).trust()
    home.put(name, text)
    assert load_config(home.repo).settings.mode == ("edit" if stays else "ask")


async def test_a_session_tells_of_ignored_settings(home):
    home.put("codewhale.toml", 'permissions.allow = ["shell"]')
    (result,) = await home.results(sh("touch f"), mode="ask")
    assert "needs approval" in result and any("/trust" in notice for notice in home.notices)
