#include "libsecret.h"

static inline const SecretSchema *nq_secret_schema(void) {
    static const SecretSchema schema = {
        .name = "netqueue.Item",
        .flags = SECRET_SCHEMA_NONE,
        .attributes = {{"service", SECRET_SCHEMA_ATTRIBUTE_STRING}, {"key", SECRET_SCHEMA_ATTRIBUTE_STRING}},
    };
    return &schema;
}

// The attributes of one item or, without a key, of every item of a service.
static inline GHashTable *nq_secret_attributes(const char *service, const char *key) {
    GHashTable *attributes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    g_hash_table_insert(attributes, "service", g_strdup(service));
    if (key) g_hash_table_insert(attributes, "key", g_strdup(key));
    return attributes;
}
