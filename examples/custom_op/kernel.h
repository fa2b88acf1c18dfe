#pragma once

#include <torch_ext/kernel/dispatch.h>

void launch_silu_and_mul(torch_ext::DType dtype, int64_t count, const void* gate, const void* up,
                         void* out, torch_ext::StreamHandle stream);
