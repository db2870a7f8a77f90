// A C interface to toml++, which Swift cannot import.
#pragma once
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum __attribute__((enum_extensibility(closed))) {
    /// Its members follow, and then an end. The same goes for an array.
    nq_toml_kind_table,
    nq_toml_kind_array,
    nq_toml_kind_end,
    nq_toml_kind_string,
    nq_toml_kind_integer,
    nq_toml_kind_real,
    nq_toml_kind_boolean,
    /// A date, a time, or both. Its value is not reported.
    nq_toml_kind_moment,
    /// The text says what is wrong with the syntax. Nothing else is reported.
    nq_toml_kind_error,
} nq_toml_kind;

/// One step of a walk through a document. Its pointers last only as long as the call that it is passed to.
typedef struct {
    nq_toml_kind kind;
    uint32_t line;
    uint32_t column;
    const char *key;
    size_t key_size;
    const char *text;
    size_t text_size;
    /// Also holds a boolean.
    int64_t integer;
    double real;
} nq_toml_event;

typedef void (*nq_toml_visitor)(void *context, nq_toml_event event);

/// Parses UTF-8 and walks the document depth first, starting with its root table.
void nq_toml_walk(const char *text, size_t size, void *context, nq_toml_visitor visit);

#ifdef __cplusplus
}
#endif
