import pytest

from canter.unity.summaries import by_tag


def test_ppos_losses_are_those_over_all_epochs():
    metrics = {
        "_policy_loss_size": 2,
        "_value_loss_of_all_epochs": 5,
        "policy_loss": 0,
        "value_loss": 3,
    }
    assert by_tag(metrics) == {"Losses/Policy Loss": 2, "Losses/Value Loss": 5}


@pytest.mark.parametrize("updates", [0, 5])
def test_sacs_policy_loss_keeps_its_sign_and_its_q_losses_are_halved(updates):
    metrics = {"policy_loss": -3, "q1_loss": 4, "q_value": 1, "updates": updates}
    expected = {"Losses/Policy Loss": -3, "Losses/Q1 Loss": 2} if updates else {}
    assert by_tag(metrics) == {"Policy/Extrinsic Value": 1, **expected}
