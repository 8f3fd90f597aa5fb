// A call from JavaScript: its arguments, and its result.
#pragma once
#include <string.h>

#include "../extension/connection.h"
#include "node-api.h"

enum { MAX_ARGUMENTS = 6, TEXT_BYTES = 5000 };

struct call {
  napi_env env;
  napi_value arguments[MAX_ARGUMENTS];
  // The first argument, if it is one.
  struct place *place;
};

static inline double number_at(const struct call *call, int at) {
  double number = 0;
  napi_get_value_double(call->env, call->arguments[at], &number);
  return number;
}

static inline uint32_t word_at(const struct call *call, int at) {
  return (uint32_t)(int64_t)number_at(call, at);
}

static inline micros duration_at(const struct call *call, int at) {
  return (micros)(int64_t)(number_at(call, at) * MS);
}

static inline const char *text_at(const struct call *call, int at, char text[TEXT_BYTES]) {
  *text = 0;
  napi_get_value_string_utf8(call->env, call->arguments[at], text, TEXT_BYTES, NULL);
  return text;
}

static inline napi_value number_of(const struct call *call, double number) {
  napi_value value = NULL;
  napi_create_double(call->env, number, &value);
  return value;
}

static inline napi_value text_of(const struct call *call, const char *text) {
  napi_value value = NULL;
  napi_create_string_utf8(call->env, text, strlen(text), &value);
  return value;
}
