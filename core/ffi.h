/* What Lua calls through the FFI, but for the entries of connectors, which each has in its own file
 * between "ffi: begin" and "ffi: end". The build makes the cdef of these by dropping preprocessor
 * lines, so they hold only plain declarations. No function there calls into Lua. Text arguments are
 * copied unless a comment says otherwise. */
#pragma once

/* Each part comes after those that it uses. */
// clang-format off
#include "ffi/base.h"
#include "ffi/loop.h"
#include "ffi/job.h"
#include "ffi/batch.h"
#include "ffi/cursor.h"
#include "ffi/reader.h"
#include "ffi/codec.h"
#include "ffi/source.h"
#include "ffi/sink.h"
#include "ffi/store.h"
#include "ffi/clients.h"
#include "ffi/server.h"
#include "ffi/system.h"
#include "ffi/libraries.h"
// clang-format on
