// The part of libsecret's and GLib's stable interface that the keyring uses.
//
// Their own headers can be found only through pkg-config. SwiftPM runs that for every app that depends on this package,
// whether or not it uses the keyring, and then warns about a missing file or about libsecret's -pthread.

#include <stddef.h>
#include <stdint.h>

typedef size_t gsize;
typedef struct GHashTable GHashTable;
typedef struct GList {
    void *data;
    struct GList *next, *prev;
} GList;
typedef struct {
    uint32_t domain;
    int code;
    char *message;
} GError;

void g_free(void *memory);
char *g_strdup(const char *text);
unsigned g_str_hash(const void *text);
int g_str_equal(const void *left, const void *right);
void g_error_free(GError *error);
void g_object_unref(void *object);
GList *g_list_append(GList *list, void *data);
void g_list_free(GList *list);
void g_list_free_full(GList *list, void (*free_data)(void *));
GHashTable *g_hash_table_new_full(
    unsigned (*hash)(const void *), int (*equal)(const void *, const void *), void (*free_key)(void *),
    void (*free_value)(void *));
int g_hash_table_insert(GHashTable *table, void *key, void *value);
void *g_hash_table_lookup(GHashTable *table, const void *key);
void g_hash_table_unref(GHashTable *table);

typedef enum { SECRET_SCHEMA_NONE } SecretSchemaFlags;
typedef enum { SECRET_SCHEMA_ATTRIBUTE_STRING } SecretSchemaAttributeType;
typedef enum { SECRET_SERVICE_NONE } SecretServiceFlags;
typedef enum { SECRET_COLLECTION_NONE } SecretCollectionFlags;
typedef enum { SECRET_SEARCH_ALL = 2, SECRET_SEARCH_UNLOCK = 4, SECRET_SEARCH_LOAD_SECRETS = 8 } SecretSearchFlags;
typedef struct SecretRetrievable SecretRetrievable;
typedef struct SecretValue SecretValue;
typedef struct {
    const char *name;
    SecretSchemaFlags flags;
    struct {
        const char *name;
        SecretSchemaAttributeType type;
    } attributes[32];
    int reserved;
    void *more_reserved[7];
} SecretSchema;

int secret_password_storev_sync(
    const SecretSchema *schema, GHashTable *attributes, const char *collection, const char *label, const char *password,
    void *cancellable, GError **error);
int secret_password_clearv_sync(const SecretSchema *schema, GHashTable *attributes, void *cancellable, GError **error);
GList *secret_password_searchv_sync(
    const SecretSchema *schema, GHashTable *attributes, SecretSearchFlags flags, void *cancellable, GError **error);
void *secret_service_get_sync(SecretServiceFlags flags, void *cancellable, GError **error);
int secret_service_unlock_sync(void *service, GList *objects, void *cancellable, GList **unlocked, GError **error);
void *secret_collection_for_alias_sync(
    void *service, const char *alias, SecretCollectionFlags flags, void *cancellable, GError **error);
int secret_collection_get_locked(void *collection);
SecretValue *secret_retrievable_retrieve_secret_sync(SecretRetrievable *item, void *cancellable, GError **error);
GHashTable *secret_retrievable_get_attributes(SecretRetrievable *item);
const char *secret_value_get(SecretValue *value, gsize *length);
void secret_value_unref(void *value);
