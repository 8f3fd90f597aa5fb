// The part of Node's stable addon interface that is used here. The symbols are weak, since most programs that
// load this library are not Node.
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef struct node_environment *napi_env;
typedef struct node_value *napi_value;
typedef struct node_call *napi_callback_info;
typedef struct node_function *napi_threadsafe_function;
typedef struct node_reference *napi_ref;
typedef struct node_scope *napi_handle_scope;
typedef struct node_context *napi_async_context;
typedef struct uv_poll_s uv_poll_t;
struct uv_loop_s;
typedef napi_value napi_callback(napi_env, napi_callback_info);

// Each gives 0 for success.
#define NODE_API extern __attribute__((weak, visibility("default"))) int
NODE_API napi_get_cb_info(napi_env, napi_callback_info, size_t *, napi_value *, napi_value *, void **);
NODE_API napi_get_value_double(napi_env, napi_value, double *);
NODE_API napi_get_value_string_utf8(napi_env, napi_value, char *, size_t, size_t *);
NODE_API napi_get_value_external(napi_env, napi_value, void **);
NODE_API napi_create_double(napi_env, double, napi_value *);
NODE_API napi_create_string_utf8(napi_env, const char *, size_t, napi_value *);
NODE_API napi_create_external(napi_env, void *, void (*)(napi_env, void *, void *), void *, napi_value *);
NODE_API napi_create_function(napi_env, const char *, size_t, napi_callback *, void *, napi_value *);
NODE_API napi_set_named_property(napi_env, napi_value, const char *, napi_value);
NODE_API napi_create_threadsafe_function(napi_env, napi_value, napi_value, napi_value, size_t, size_t, void *,
                                         void (*)(napi_env, void *, void *), void *,
                                         void (*)(napi_env, napi_value, void *, void *),
                                         napi_threadsafe_function *);
NODE_API napi_call_threadsafe_function(napi_threadsafe_function, void *, int);
NODE_API napi_unref_threadsafe_function(napi_env, napi_threadsafe_function);
NODE_API napi_release_threadsafe_function(napi_threadsafe_function, int);
NODE_API napi_get_arraybuffer_info(napi_env, napi_value, void **, size_t *);
NODE_API napi_create_reference(napi_env, napi_value, uint32_t, napi_ref *);
NODE_API napi_get_reference_value(napi_env, napi_ref, napi_value *);
NODE_API napi_open_handle_scope(napi_env, napi_handle_scope *);
NODE_API napi_close_handle_scope(napi_env, napi_handle_scope);
NODE_API napi_async_init(napi_env, napi_value, napi_value, napi_async_context *);
NODE_API napi_make_callback(napi_env, napi_async_context, napi_value, napi_value, size_t, const napi_value *,
                            napi_value *);
NODE_API napi_get_and_clear_last_exception(napi_env, napi_value *);
NODE_API napi_fatal_exception(napi_env, napi_value);
NODE_API napi_get_uv_event_loop(napi_env, struct uv_loop_s **);

// The part of libuv, which Node exports. Its interface is the same in all of version 1.
enum { UV_POLL_HANDLE = 8, UV_POLL_READABLE = 1 };
NODE_API uv_poll_init(struct uv_loop_s *, uv_poll_t *, int);
NODE_API uv_poll_start(uv_poll_t *, int, void (*)(uv_poll_t *, int, int));
NODE_API uv_poll_stop(uv_poll_t *);
extern __attribute__((weak, visibility("default"))) size_t uv_handle_size(unsigned);
