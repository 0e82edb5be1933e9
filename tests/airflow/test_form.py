"""The trigger form leaves the strategy to the run, unless the recipe or the user gives one."""

from packline import Recipe
from packline.airflow.form import Form
from tests.support import write_recipe


def test_choosing_the_usual_strategy_is_a_change_and_leaving_the_field_alone_is_not(tmp_path):
    form = Form(Recipe.load(write_recipe(tmp_path)), [], [])
    untouched = {name: param.value for name, param in form.params().items()}

    assert form.read({"params": untouched}, untouched) == ({}, [])
    chosen = {"params": untouched | {"strategy": "best_fit"}}
    assert form.read(chosen, untouched) == ({"pack.strategy": "best_fit"}, [])
