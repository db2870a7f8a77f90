import FoundationEssentials
import NetQueueSystem

/// Whether a store is to be encrypted, and with which key. Opening a store brings it into line with that.
///
/// A conversion first marks the ``Keyring``, then rewrites the store, and only then clears the mark or removes the
/// keyring. Rewriting is idempotent, so after an interruption the next start does it again, in either direction.
package struct StoreEncryption: Sendable {
    package static let off = StoreEncryption(isOn: false, keys: [])

    package let isOn: Bool
    /// The owner's key, and then any earlier ones. A data key that one of those wraps is wrapped anew by the first.
    package let keys: [Data]

    package init(isOn: Bool, keys: [Data]) {
        self.isOn = isOn
        self.keys = keys
    }

    /// Throws unless the store can be opened with these keys, and returns whether it must be converted. It only reads.
    @discardableResult
    package func check(_ location: some KeyringLocation) throws -> Bool {
        guard let keyring = try location.read() else { return isOn }
        _ = try unlock(keyring, at: location)
        return keyring.isConverting || !isOn
    }

    /// Returns the codec with which to open the store, after `convert` has rewritten all of it if that is needed.
    package func prepare(_ location: some KeyringLocation, convert: (StoreCodec) throws -> Void) throws -> StoreCodec {
        let codec = try begin(at: location)
        if codec.isConverting { try convert(codec) }
        return try finish(codec, at: location)
    }

    /// The first half of ``prepare(_:convert:)``. If the codec ``StoreCodec/isConverting``, rewrite the store with it.
    package func begin(at location: some KeyringLocation) throws -> StoreCodec {
        let stored = try location.read()
        if stored == nil, !isOn { return .plain }
        let key = try keys.first.orThrow(EncryptionError.noKey(location.storeName))
        let dataKey = try stored.map { try unlock($0, at: location) } ?? DataKey()
        let isConverting = !isOn || stored?.isConverting != false
        if let stored, stored.isConverting == isConverting, try stored.dataKey(unwrappedBy: key) != nil {
            // This only mends a damaged copy, which can wait if the disk is full.
            do { try location.write(stored) } catch  where error.meansDiskFull {}
        } else {
            try location.write(Keyring(dataKey, wrappedBy: key, isConverting: isConverting))
        }
        return StoreCodec(key: dataKey, seals: isOn, isConverting: isConverting)
    }

    /// The second half of ``prepare(_:convert:)``. Call it once the rewritten store is durable.
    package func finish(_ codec: StoreCodec, at location: some KeyringLocation) throws -> StoreCodec {
        guard codec.isConverting else { return codec }
        guard let dataKey = codec.sealingKey, let key = keys.first else {
            try location.write(nil)
            return .plain
        }
        try location.write(Keyring(dataKey, wrappedBy: key, isConverting: false))
        return StoreCodec(key: dataKey, seals: true, isConverting: false)
    }

    private func unlock(_ keyring: Keyring, at location: some KeyringLocation) throws -> DataKey {
        for key in keys {
            if let dataKey = try keyring.dataKey(unwrappedBy: key) { return dataKey }
        }
        throw keys.isEmpty ? EncryptionError.noKey(location.storeName) : .wrongKey(location.storeName)
    }
}

/// Why an encrypted store cannot be opened.
package enum EncryptionError: Error, Equatable, CustomStringConvertible {
    case noKey(String)
    case wrongKey(String)
    case keySize(Int)
    case damagedKeyring(String)
    /// A record is intact, and the store's keyring does not open it.
    case foreignRecord

    package var description: String {
        switch self {
        case .noKey(let store): "\(store) needs its encryption key, and none was given. Nothing was changed"
        case .wrongKey(let store): "wrong key: \(store) was encrypted with another one. Nothing was changed"
        case .keySize(let size): "an encryption key has \(Cipher.keySize) bytes, but this one has \(size)"
        case .damagedKeyring(let place):
            "\(place) is damaged, and nothing can be decrypted without it. Nothing was changed; restore it from a backup"
        case .foreignRecord:
            "the queue has encrypted jobs, and its keyring is missing or is another queue's; restore it from a backup"
        }
    }
}
