internal import CSodium
import FoundationEssentials

/// Authenticated encryption with XChaCha20-Poly1305, whose nonces are long enough to be random.
package struct Seal: Sendable {
    package static let keySize = 32
    private static let nonceSize = 24
    /// How much longer a sealed message is than its plain text: the nonce and the tag.
    package static let overhead = nonceSize + 16

    private let key: [UInt8]

    /// Returns nil unless the key has ``keySize`` bytes.
    package init?(key: Data) {
        guard sodiumIsReady, key.count == Self.keySize else { return nil }
        self.key = [UInt8](key)
    }

    /// Encrypts a message so that it opens only with the same `context`, which is not stored.
    package func close(_ message: Data, context: Data) -> Data {
        let nonce = [UInt8](Entropy.bytes(Self.nonceSize))
        var sealed = [UInt8](repeating: 0, count: message.count + Self.overhead - Self.nonceSize)
        crypto_aead_xchacha20poly1305_ietf_encrypt(
            &sealed, nil, [UInt8](message), UInt64(message.count), [UInt8](context), UInt64(context.count), nil,
            nonce, key)
        return Data(nonce + sealed)
    }

    /// The message, or nil if the key, the context or any byte is not what it was sealed with.
    package func open(_ sealed: Data, context: Data) -> Data? {
        guard sealed.count >= Self.overhead else { return nil }
        let body = [UInt8](sealed.dropFirst(Self.nonceSize))
        var message = [UInt8](repeating: 0, count: sealed.count - Self.overhead)
        let result = crypto_aead_xchacha20poly1305_ietf_decrypt(
            &message, nil, nil, body, UInt64(body.count), [UInt8](context), UInt64(context.count),
            [UInt8](sealed.prefix(Self.nonceSize)), key)
        return result == 0 ? Data(message) : nil
    }
}
