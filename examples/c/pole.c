/* Balances a pole on a cart, with a policy that learned CartPole-v1. */
#include <stdio.h>

#include "pilot.h"

enum { PLACE, SPEED, ANGLE, SPIN };

/* 20 ms of the equations of Barto, Sutton and Anderson (1983). */
static void push(float *pole, float force) {
    const float sine = sinf(pole[ANGLE]), cosine = cosf(pole[ANGLE]);
    const float drive = (force + 0.05f * pole[SPIN] * pole[SPIN] * sine) / 1.1f;
    const float turn = (9.8f * sine - cosine * drive) / (2.0f / 3 - cosine * cosine / 22);
    pole[PLACE] += 0.02f * pole[SPEED];
    pole[SPEED] += 0.02f * (drive - turn * cosine / 22);
    pole[ANGLE] += 0.02f * pole[SPIN];
    pole[SPIN] += 0.02f * turn;
}

int main(void) {
    static pilot_state state;
    float pole[PILOT_OBSERVATION_SIZE] = {0, 0, 0.03f, 0}, action[PILOT_ACTION_SIZE];
    int steps = 0;

    pilot_reset(&state, 0);
    while (steps < 500 && fabsf(pole[ANGLE]) < 0.21f && fabsf(pole[PLACE]) < 2.4f) {
        const int fault = pilot_act(&state, pole, NULL, action);
        if (fault) fprintf(stderr, "Fault %d at step %d.\n", fault, steps);
        push(pole, action[0] > 0 ? 10.0f : -10.0f);
        steps++;
    }
    printf("The pole stood for %d steps.\n", steps);
    return 0;
}
