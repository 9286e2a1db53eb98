/* The policy as a shared library, which any language can call. */
#ifdef _WIN32
#define PILOT_API __declspec(dllexport)
#else
#define PILOT_API
#endif

#include "pilot.h"
