import FoundationEssentials

extension RequestQueue.Store {
    /// The same store, with its jobs' targets, headers, bodies, responses and user info encrypted.
    ///
    ///     let queue = try await RequestQueue.embedded(store: .sqlite(path: "queue").encrypted(key: key))
    ///
    /// A store that was not encrypted is converted as it opens. With a wrong key, opening throws and changes nothing.
    ///
    /// - Parameters:
    ///   - key: 32 random bytes, as from `EncryptedStorage.makeKey()`, and not a password.
    ///   - earlierKeys: Keys that the store may still have. It then changes to `key`, without rewriting any job.
    public func encrypted(key: Data, replacing earlierKeys: [Data] = []) -> Self {
        Self(encryption: StoreEncryption(isOn: true, keys: [key] + earlierKeys), make: make)
    }

    /// The same store, converted back if `key` encrypts it. Once it has opened, it needs no key.
    public func decrypted(key: Data) -> Self {
        Self(encryption: StoreEncryption(isOn: false, keys: [key]), make: make)
    }
}
