internal import CSodium
import FoundationEssentials

/// XChaCha20-Poly1305 encryption. Its nonces are long enough to be chosen at random, so none depends on stored state,
/// and none is used again after a crash.
package struct Cipher: Sendable {
    private typealias Nonce = (UInt64, UInt64, UInt64)

    package static let keySize = 32
    private static let nonceSize = MemoryLayout<Nonce>.size
    /// The bytes that encryption adds to a message: the nonce and the authentication tag.
    package static let overhead = nonceSize + 16

    private let key: [UInt8]

    /// Returns nil unless the key has ``keySize`` bytes.
    package init?(key: Data) {
        guard sodiumIsReady, key.count == Self.keySize else { return nil }
        self.key = [UInt8](key)
    }

    /// Makes a cipher with a new key that is never stored.
    package init() { key = [UInt8](SecureRandom.bytes(Self.keySize)) }

    init(derivedKey: [UInt8]) { key = derivedKey }

    /// Encrypts a message. `context` is associated data: it is not stored, and decryption needs the same bytes.
    ///
    /// The result starts with `header`, which saves the caller a copy. Decryption does not take that part.
    package func encrypt(_ message: Data, context: Data, after header: Data = Data()) -> Data {
        var encrypted = Data(count: header.count + message.count + Self.overhead)
        encrypted.withUnsafeMutableBytes { (output: UnsafeMutableRawBufferPointer) in
            if !header.isEmpty { header.withUnsafeBytes { output.copyMemory(from: $0) } }
            guard let nonce = output.start?.advanced(by: header.count) else { return }
            output.storeBytes(of: SecureRandom.value(of: Nonce.self), toByteOffset: header.count, as: Nonce.self)
            _ = message.withUnsafeBytes { message in
                context.withUnsafeBytes { context in
                    crypto_aead_xchacha20poly1305_ietf_encrypt(
                        nonce + Self.nonceSize, nil, message.start, UInt64(message.count), context.start,
                        UInt64(context.count), nil, nonce, key)
                }
            }
        }
        return encrypted
    }

    /// Decrypts a message. Returns nil if the key or the context is wrong, or any byte was changed.
    package func decrypt(_ encrypted: Data, context: Data) -> Data? {
        guard encrypted.count >= Self.overhead else { return nil }
        // Without an output buffer libsodium still verifies, which is all that an empty message needs.
        var message = Data(count: encrypted.count - Self.overhead)
        let isIntact = message.withUnsafeMutableBytes { output in
            encrypted.withUnsafeBytes { encrypted in
                context.withUnsafeBytes { context in
                    guard let nonce = encrypted.start else { return false }
                    return crypto_aead_xchacha20poly1305_ietf_decrypt(
                        output.start, nil, nil, nonce + Self.nonceSize, UInt64(encrypted.count - Self.nonceSize),
                        context.start, UInt64(context.count), nonce, key) == 0
                }
            }
        }
        return isIntact ? message : nil
    }
}

extension UnsafeRawBufferPointer {
    fileprivate var start: UnsafePointer<UInt8>? { baseAddress?.assumingMemoryBound(to: UInt8.self) }
}

extension UnsafeMutableRawBufferPointer {
    fileprivate var start: UnsafeMutablePointer<UInt8>? { baseAddress?.assumingMemoryBound(to: UInt8.self) }
}
