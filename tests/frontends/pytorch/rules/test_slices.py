from tests.frontends.pytorch.rules.against_eager import check, real


def test_uneven_parts_and_rolls_of_a_dynamic_axis():
    def model(x):
        return {"parts": x.tensor_split(3), "at": x.tensor_split([1, -1, 9]), "rolled": x.roll(2, 0)}

    # torch.export assumes the sample's remainder, which the rule does not need.
    check(model, *[(real(n, 2),) for n in (7, 2, 0)], x=["n", 2])
