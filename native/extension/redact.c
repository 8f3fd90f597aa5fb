// A statement as others may see it. The rules are those of src/sqlite/sql/redact.ts.
#include <string.h>
#include <strings.h>

#include "holder.h"

// A longer number may be a PIN, or an account's.
enum { MAX_DIGITS_SHOWN = 3 };

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool is_in_word(char c) {
  return is_digit(c) || ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '_' || c == '$' || (c & 0x80);
}

static const char *past(const char *text, const char *closer) {
  const char *found = strstr(text, closer);
  return found ? found + strlen(closer) : text + strlen(text);
}

const char *skip_blanks(const char *sql) {
  for (;;) {
    if (*sql > 0 && *sql <= ' ') {
      sql++;
    } else if (sql[0] == '-' && sql[1] == '-') {
      sql = past(sql, "\n");
    } else if (sql[0] == '/' && sql[1] == '*') {
      sql = past(sql + 2, "*/");
    } else {
      return sql;
    }
  }
}

static const char *token_end(const char *start) {
  const char *end = start + 1;
  if (*start == '[') return past(end, "]");
  if (*start == '\'' || *start == '"' || *start == '`') {
    const char quote[] = {*start, 0};
    for (end = past(end, quote); *end == *start;) end = past(end + 1, quote);
  } else if (is_in_word(*start)) {
    while (is_in_word(*end)) end++;
  }
  return end;
}

static bool is_word(const char *start, size_t length, const char *word) {
  return length == strlen(word) && strncasecmp(start, word, length) == 0;
}

void holder_set_sql(struct shared *shared, const char *sql) {
  char shown[SQL_BYTES];
  size_t used = 0;
  // SQLite takes double quotes for a string wherever they name nothing. They are hidden where a value is
  // usual.
  bool in_values = false;
  bool after_operator = false;
  for (const char *end = sql ? sql : "", *start = skip_blanks(end); *start; start = skip_blanks(end)) {
    bool spaced = start > end && used > 0;
    end = token_end(start);
    size_t length = (size_t)(end - start);
    bool hidden = *start == '\'' || (*start == '"' && (in_values || after_operator) && *end != '.');
    in_values |= is_word(start, length, "values") || is_word(start, length, "in");
    after_operator = strchr("=<>|", *start) || is_word(start, length, "like");
    const char *text = hidden ? "'…'" : is_digit(*start) && length > MAX_DIGITS_SHOWN ? "…" : start;
    if (text != start) length = strlen(text);
    bool fits = used + spaced + length < sizeof shown - sizeof "…";
    if (!fits) text = "…", length = strlen(text), spaced = false;
    if (spaced) shown[used++] = ' ';
    memcpy(shown + used, text, length);
    used += length;
    if (!fits) break;
  }
  shown[used] = 0;
  memcpy(shared->holder.sql, shown, used + 1);
}
