internal import CSecret
import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueStorage
import NetQueueSystem

/// A storage in the user's keyring, through the Secret Service. It suits a few small secrets, not a cache.
///
///     let jar = CookieJar(storage: try KeyringStorage(service: "org.example.Todo"))
///
/// A keyring that is locked, or that cannot be reached, is an error and never looks empty.
public struct KeyringStorage: Storage {
    private let storage: BlockingStorage<KeyringBackend>

    /// Opens the items that belong to `service`, which is usually the app's id. The keyring is not asked until use.
    public init(service: String) throws { storage = try BlockingStorage { try KeyringBackend(service: service) } }

    /// The value under a key, or nil if there is none.
    public func read(_ key: String) async throws -> Data? { try await storage.read(key) }

    /// Replaces a key's value. Nil removes it.
    public func write(_ value: Data?, for key: String, durability: Durability) async throws {
        try await storage.write(value, for: key, durability: durability)
    }

    /// Replaces a key's value with what `change` makes of it, with no other write in between.
    public func update(
        _ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?
    ) async throws {
        try await storage.update(key, durability: durability, change)
    }

    /// The keys that start with `prefix`, in no order.
    public func entries(withPrefix prefix: String) async throws -> [StorageEntry] {
        try await storage.entries(withPrefix: prefix)
    }
}

/// Keys are percent-encoded and values are base64, since not every keyring keeps arbitrary bytes.
private struct KeyringBackend: BlockingBackend {
    private static let format = "netqueue1:"

    private let keyring: SecretService
    /// The Secret Service has no transactions, so writers are serialised by a lock file in the user's own folder.
    private let lock: FileLock

    init(service: String) throws {
        keyring = SecretService(service: service.utf8.percentEncoded())
        let runtime = getenv("XDG_RUNTIME_DIR").map { String(cString: $0) } ?? ""
        let folder = (runtime.isEmpty ? URL.homeDirectory.path + "/.cache" : runtime) + "/netqueue"
        try Files.createFolder(folder)
        lock = try FileLock(path: "\(folder)/keyring-\(Digest(of: Data(service.utf8))).lock")
    }

    func exclusively(_ body: () throws -> Void) throws { try lock.withLock(body) }

    func read(_ key: String) throws -> Data? {
        guard let item = try keyring.items(key: Self.attribute(for: key)).first else { return nil }
        guard let value = Self.value(in: item.text) else { throw StorageError(.damaged, key: key) }
        return value
    }

    func write(_ value: Data?, for key: String, durability: Durability) throws {
        guard let value else { return try keyring.clear(key: Self.attribute(for: key)) }
        try keyring.store(Self.format + value.base64EncodedString(), key: Self.attribute(for: key))
    }

    func entries(withPrefix prefix: String) throws -> [StorageEntry] {
        try keyring.items(key: nil).compactMap { item in
            let key = item.key.utf8.percentDecoded
            guard key.starts(with: prefix.utf8) else { return nil }
            return StorageEntry(key: String(decoding: key, as: UTF8.self), size: Self.value(in: item.text)?.count ?? 0)
        }
    }

    private static func attribute(for key: String) -> String {
        key.utf8.percentEncoded { $0.isUnreserved || $0 == UInt8(ascii: "/") }
    }

    private static func value(in text: String) -> Data? {
        text.hasPrefix(format) ? Data(base64Encoded: Data(text.utf8.dropFirst(format.utf8.count))) : nil
    }
}

/// A libsecret client for one service's text items. Every call blocks, possibly on a prompt to unlock the keyring.
///
/// The pointers here are libsecret's, and each is released in the scope that received it.
private struct SecretService {
    private static let locked = StorageError(.unavailable, "the keyring is locked; unlock it and try again")

    let service: String

    func store(_ text: String, key: String) throws {
        _ = try withAttributes(key: key) { attributes, error in
            secret_password_storev_sync(nq_secret_schema(), attributes, nil, "\(service): \(key)", text, nil, error)
        }
    }

    func clear(key: String) throws {
        // Search first: libsecret's clear silently skips a locked item, whereas a search unlocks it or throws.
        if try items(key: key).isEmpty { return }
        _ = try withAttributes(key: key) { secret_password_clearv_sync(nq_secret_schema(), $0, nil, $1) }
    }

    /// The item with a key, or every item. libsecret's own look-up is not used: it reports a locked item as missing.
    func items(key: String?) throws -> [(key: String, text: String)] {
        try unlock()
        let flags = SecretSearchFlags(
            SECRET_SEARCH_ALL.rawValue | SECRET_SEARCH_UNLOCK.rawValue | SECRET_SEARCH_LOAD_SECRETS.rawValue)
        let found = try withAttributes(key: key) {
            secret_password_searchv_sync(nq_secret_schema(), $0, flags, nil, $1)
        }
        defer { g_list_free_full(found, g_object_unref) }
        guard let found else { return [] }
        return try sequence(first: found) { $0.pointee.next }.map { try contents(of: OpaquePointer($0.pointee.data)) }
    }

    /// Unlocks the default collection or throws. A search of a locked gnome-keyring can return nothing, with no error.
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

    private func withAttributes<Value>(key: String?, _ body: (OpaquePointer?, ErrorSlot) -> Value) throws -> Value {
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
