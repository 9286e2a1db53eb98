// Balances a pole on a cart, with the policy in the library that library.c builds.
using System;
using System.Runtime.InteropServices;

// One agent. It owns its state, so make one for each.
class Pilot
{
    [DllImport("pilot", CallingConvention = CallingConvention.Cdecl)]
    static extern UIntPtr pilot_state_size();

    [DllImport("pilot", CallingConvention = CallingConvention.Cdecl)]
    static extern void pilot_reset([In, Out] ulong[] state, uint seed);

    [DllImport("pilot", CallingConvention = CallingConvention.Cdecl)]
    static extern int pilot_act(
        [In, Out] ulong[] state, float[] observation, float[] mask, [Out] float[] action);

    // An array of ulong has the alignment that the state needs.
    readonly ulong[] state = new ulong[((ulong)pilot_state_size() + 7) / 8];

    public void Reset(uint seed) => pilot_reset(state, seed);

    // The arrays must have the sizes that pilot.h gives. It returns 0, or the code of a fault.
    public int Act(float[] observation, float[] action) => pilot_act(state, observation, null, action);
}

static class Pole
{
    const int Place = 0, Speed = 1, Angle = 2, Spin = 3;

    // 20 ms of the equations of Barto, Sutton and Anderson (1983).
    static void Push(float[] pole, float force)
    {
        float sine = (float)Math.Sin(pole[Angle]), cosine = (float)Math.Cos(pole[Angle]);
        float drive = (force + 0.05f * pole[Spin] * pole[Spin] * sine) / 1.1f;
        float turn = (9.8f * sine - cosine * drive) / (2f / 3 - cosine * cosine / 22);
        pole[Place] += 0.02f * pole[Speed];
        pole[Speed] += 0.02f * (drive - turn * cosine / 22);
        pole[Angle] += 0.02f * pole[Spin];
        pole[Spin] += 0.02f * turn;
    }

    static void Main()
    {
        var pilot = new Pilot();
        float[] pole = { 0, 0, 0.03f, 0 }, action = new float[1];
        int steps = 0;

        pilot.Reset(0);
        while (steps < 500 && Math.Abs(pole[Angle]) < 0.21 && Math.Abs(pole[Place]) < 2.4)
        {
            int fault = pilot.Act(pole, action);
            if (fault != 0) Console.Error.WriteLine($"Fault {fault} at step {steps}.");
            Push(pole, action[0] > 0 ? 10 : -10);
            steps++;
        }
        Console.WriteLine($"The pole stood for {steps} steps.");
    }
}
