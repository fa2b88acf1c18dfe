// A launcher is a function in a .cu file that an op calls. It is found by name when it is first
// needed (binding/launchers.h), so that its file need not be compiled before then.
#pragma once

#include "torch_ext/platform.h"

// Goes before a launcher's declaration.
#define TORCH_EXT_LAUNCHER extern "C" __attribute__((visibility("default")))
