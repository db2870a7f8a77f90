internal import CSecret
import FoundationEssentials
import NetQueueCore
import NetQueueStorage

/// The text items of one service in the user's keyring. Every call blocks, perhaps on a prompt to unlock it.
///
/// The pointers here are libsecret's, and each is released in the scope that received it.
struct SecretService {
    private static let locked = StorageError(.unavailable, "the keyring is locked; unlock it and try again")

    let service: String

    func store(_ text: String, key: String) throws {
        _ = try call(key: key) { attributes, error in
            secret_password_storev_sync(nq_secret_schema(), attributes, nil, "\(service): \(key)", text, nil, error)
        }
    }

    func clear(key: String) throws {
        // Clearing passes over a locked item in silence, where searching unlocks it or throws.
        if try items(key: key).isEmpty { return }
        _ = try call(key: key) { secret_password_clearv_sync(nq_secret_schema(), $0, nil, $1) }
    }

    /// The item with a key, or every item. libsecret's own look-up is not used: it reports a locked item as missing.
    func items(key: String?) throws -> [(key: String, text: String)] {
        try unlock()
        let flags = SecretSearchFlags(
            SECRET_SEARCH_ALL.rawValue | SECRET_SEARCH_UNLOCK.rawValue | SECRET_SEARCH_LOAD_SECRETS.rawValue)
        let found = try call(key: key) { secret_password_searchv_sync(nq_secret_schema(), $0, flags, nil, $1) }
        defer { g_list_free_full(found, g_object_unref) }
        guard let found else { return [] }
        return try sequence(first: found) { $0.pointee.next }.map { try contents(of: OpaquePointer($0.pointee.data)) }
    }

    /// A search of a locked gnome-keyring can come back empty and without an error, so the lock is looked at first.
    private func unlock() throws {
        let bus = try checked { secret_service_get_sync(SECRET_SERVICE_NONE, nil, $0) }
        defer { g_object_unref(bus) }
        let found = try checked { secret_collection_for_alias_sync(bus, "default", SECRET_COLLECTION_NONE, nil, $0) }
        guard let collection = found else { return }
        defer { g_object_unref(collection) }
        guard secret_collection_get_locked(collection) != 0 else { return }
        let list = g_list_append(nil, collection)
        defer { g_list_free(list) }
        guard try checked({ secret_service_unlock_sync(bus, list, nil, nil, $0) }) > 0 else { throw Self.locked }
    }

    private func contents(of item: OpaquePointer?) throws -> (key: String, text: String) {
        guard let value = try checked({ secret_retrievable_retrieve_secret_sync(item, nil, $0) }) else {
            throw Self.locked
        }
        defer { secret_value_unref(UnsafeMutableRawPointer(value)) }
        let attributes = secret_retrievable_get_attributes(item)
        defer { g_hash_table_unref(attributes) }
        let key = g_hash_table_lookup(attributes, "key").map { String(cString: $0.assumingMemoryBound(to: CChar.self)) }
        var length: gsize = 0
        let bytes = secret_value_get(value, &length)
        return (key ?? "", String(decoding: UnsafeRawBufferPointer(start: bytes, count: Int(length)), as: UTF8.self))
    }

    private typealias ErrorSlot = UnsafeMutablePointer<UnsafeMutablePointer<GError>?>

    private func call<Value>(key: String?, _ body: (OpaquePointer?, ErrorSlot) -> Value) throws -> Value {
        let attributes = nq_secret_attributes(service, key)
        defer { g_hash_table_unref(attributes) }
        return try checked { body(attributes, $0) }
    }

    private func checked<Value>(_ body: (ErrorSlot) -> Value) throws -> Value {
        var error: UnsafeMutablePointer<GError>?
        let value = body(&error)
        guard let error else { return value }
        defer { g_error_free(error) }
        throw StorageError(
            .unavailable,
            "cannot use the keyring: \(String(cString: error.pointee.message).printable). "
                + "It needs a session bus with an unlocked Secret Service, such as gnome-keyring")
    }
}
