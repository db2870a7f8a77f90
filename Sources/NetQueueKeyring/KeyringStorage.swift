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
    private let storage: BlockingStorage<KeyringItems>

    /// Opens the items that belong to `service`, which is usually the app's id. The keyring is not asked until use.
    public init(service: String) throws { storage = try BlockingStorage { try KeyringItems(service: service) } }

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
private struct KeyringItems: BlockingBackend {
    private static let format = "netqueue1:"

    private let keyring: SecretService
    /// The Secret Service has no transactions, so writers take turns by a lock among the user's own files.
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
