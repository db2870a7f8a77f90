import FoundationEssentials
import NetQueueSystem
import Synchronization

/// Encrypts the values in another storage with XChaCha20-Poly1305. Their keys and sizes stay visible.
///
///     let secrets = try EncryptedStorage(FileStorage(path: "secrets"), key: key)
///
/// A value is bound to its key, so it cannot be moved under another. With the wrong encryption key, every call throws
/// and nothing is overwritten.
public final class EncryptedStorage: Storage {
    /// Separates encrypted values from plain ones in the same storage.
    package static let keyPrefix = "sealed/"

    private let base: any Storage
    private let envelope: Envelope
    private let isKeyVerified = Atomic(false)

    /// Wraps a storage. The key is 32 random bytes, as from ``makeKey()``, and not a password.
    public init(_ base: any Storage, key: Data) throws {
        self.base = base
        envelope = try Envelope(key: key)
    }

    /// Makes a new random key.
    public static func makeKey() -> Data { SecureRandom.bytes(Cipher.keySize) }

    /// The value under a key, or nil if there is none.
    public func read(_ key: String) async throws -> Data? {
        try await verifyKey()
        return try await base.read(Self.keyPrefix + key).map { try envelope.decrypt($0, key: key) }
    }

    /// Replaces a key's value. Nil removes it.
    public func write(_ value: Data?, for key: String, durability: Durability) async throws {
        try await verifyKey()
        try await base.write(
            value.map { envelope.encrypt($0, key: key) }, for: Self.keyPrefix + key, durability: durability)
    }

    /// Replaces a key's value with what `change` makes of it, with no other write in between.
    public func update(
        _ key: String, durability: Durability, _ change: @escaping @Sendable (Data?) -> Data?
    ) async throws {
        try await verifyKey()
        try await base.modify(Self.keyPrefix + key, durability: durability) { [envelope] encrypted in
            let old = try encrypted.map { try envelope.decrypt($0, key: key) }
            let new = change(old)
            if new != old { encrypted = new.map { envelope.encrypt($0, key: key) } }
        }
    }

    /// The keys that start with `prefix`, in no order.
    public func entries(withPrefix prefix: String) async throws -> [StorageEntry] {
        try await verifyKey()
        return try await base.entries(withPrefix: Self.keyPrefix + prefix).map { entry in
            StorageEntry(
                key: String(decoding: entry.key.utf8.dropFirst(Self.keyPrefix.utf8.count), as: UTF8.self),
                size: max(0, entry.size - envelope.overhead))
        }
    }

    /// Checks the encryption key against the first intact value. While there is none, any key is accepted.
    private func verifyKey() async throws {
        if isKeyVerified.load(ordering: .relaxed) { return }
        for entry in try await base.entries(withPrefix: Self.keyPrefix) {
            do {
                guard let encrypted = try await base.read(entry.key) else { continue }
                try envelope.checkHeader(of: encrypted, key: entry.key)
                isKeyVerified.store(true, ordering: .relaxed)
                return
            } catch let error as StorageError where error.kind == .damaged {
                continue
            }
        }
    }
}

extension EncryptedStorage: BatchReadingStorage {
    /// A value that cannot be decrypted counts as missing. A read of that one key says why.
    package func read<Value: Sendable>(_ keys: [String], decode: @Sendable (Int, Data) -> Value?) async throws
        -> [Value?]
    {
        try await verifyKey()
        guard let base = base as? any BatchReadingStorage else {
            var values: [Data?] = []
            for key in keys { values.append(try await read(key)) }
            return values.enumerated().map { position, value in value.flatMap { decode(position, $0) } }
        }
        return try await base.read(keys.map { Self.keyPrefix + $0 }) { [envelope] position, encrypted in
            (try? envelope.decrypt(encrypted, key: keys[position])).flatMap { decode(position, $0) }
        }
    }
}

extension EncryptedStorage {
    /// Encrypts anew each value that one of these keys encrypted. Until it has finished, no key opens the storage.
    ///
    /// `isAllowed` is asked once, and only if there is such a value.
    package func takeOver(from earlierKeys: [Data], if isAllowed: () async throws -> Bool = { true }) async throws {
        guard !earlierKeys.isEmpty else { return }
        let earlier = try earlierKeys.map(Envelope.init)
        var hasBegun = false
        for entry in try await base.entries(withPrefix: Self.keyPrefix) {
            WatchdogProgress.advance()
            guard let stored = try await readUnlessDamaged(entry.key),
                let old = earlier.first(where: { $0.made(stored) })
            else { continue }
            if !hasBegun, try await !isAllowed() { return }
            hasBegun = true
            let key = String(decoding: entry.key.utf8.dropFirst(Self.keyPrefix.utf8.count), as: UTF8.self)
            // A damaged value stays damaged, but loses the header that would pass for a wrong key.
            let value = try? old.decrypt(stored, key: key)
            try await base.write(value.map { envelope.encrypt($0, key: key) } ?? Data(), for: entry.key)
        }
    }

    private func readUnlessDamaged(_ storedKey: String) async throws -> Data? {
        do {
            return try await base.read(storedKey)
        } catch let error as StorageError where error.kind == .damaged {
            return nil
        }
    }
}

/// The stored form of a value: a checksummed header with the encryption key's fingerprint, then the ciphertext. The
/// header distinguishes a wrong key from corruption.
private struct Envelope {
    private static let version = 1

    private let cipher: Cipher
    private let header: Data

    init(key: Data) throws {
        guard let cipher = Cipher(key: key) else {
            throw StorageError(
                .wrongKey, "an encryption key has \(Cipher.keySize) bytes, but this one has \(key.count)")
        }
        var writer = RecordWriter(version: Self.version)
        writer.write(Digest(of: Data("netqueue key fingerprint".utf8), key: key))
        self.cipher = cipher
        header = writer.checkedData
    }

    var overhead: Int { header.count + Cipher.overhead }

    func encrypt(_ value: Data, key: String) -> Data {
        cipher.encrypt(value, context: header + key.utf8, after: header)
    }

    func made(_ encrypted: Data) -> Bool { encrypted.starts(with: header) }

    func decrypt(_ encrypted: Data, key: String) throws -> Data {
        try checkHeader(of: encrypted, key: key)
        guard let value = cipher.decrypt(encrypted.dropFirst(header.count), context: header + key.utf8) else {
            throw StorageError(.damaged, key: key)
        }
        return value
    }

    func checkHeader(of encrypted: Data, key: String) throws {
        if made(encrypted) { return }
        do {
            _ = try RecordReader(checked: encrypted.prefix(header.count), version: Self.version)
        } catch {
            throw StorageError(error, key: key)
        }
        throw StorageError(.wrongKey, "the stored values were encrypted with a different key; nothing was changed")
    }
}
