import pytest

from tests.support.screen import on_screen


@pytest.mark.parametrize(
    ("typed", "chosen"),
    [("meta/llama", "local/meta/llama"), ("qwen", "local/qwen"), ("local/qwen", "local/qwen")],
)
async def test_a_name_that_is_not_listed_belongs_to_the_current_provider(home, typed, chosen):
    async with on_screen(home) as user:
        await user.submit("/model")
        await user.sees("local/small")
        await user.type(typed)
        await user.sees(f"Use “{typed}”")
        await user.press("enter")
        await user.sees(f"The root now uses {chosen}.")
