internal import CSodium
import FoundationEssentials

/// The random key that seals one store. It is itself stored encrypted by the owner's key, so that key can be changed
/// without rewriting the store. Each use has a subkey of its own.
package final class DataKey: Sendable {
    private static let tagSize = 16

    package let bytes: Data
    package let cipher: Cipher
    private let hashKey: [UInt8]
    private let nameKey: [UInt8]

    /// Returns nil unless there are ``Cipher/keySize`` bytes.
    package convenience init?(bytes: Data) {
        guard sodiumIsReady, bytes.count == Cipher.keySize else { return nil }
        self.init(checked: bytes)
    }

    /// Makes a new key.
    package convenience init() { self.init(checked: SecureRandom.bytes(Cipher.keySize)) }

    private init(checked bytes: Data) {
        func subkey(_ number: UInt64) -> [UInt8] {
            var key = [UInt8](repeating: 0, count: Cipher.keySize)
            crypto_kdf_derive_from_key(&key, key.count, number, "netqueue", [UInt8](bytes))
            return key
        }
        self.bytes = bytes
        cipher = Cipher(derivedKey: subkey(1))
        hashKey = subkey(2)
        nameKey = subkey(3)
    }

    /// A keyed hash of a name, as base64, for an index that only compares names.
    package func hash(_ name: String) -> String { Self.base64(tag(of: [UInt8](name.utf8))) }

    /// Encrypts a name so that equal names give equal base64, for an index whose names must be read back.
    ///
    /// This is the SIV construction: the name's keyed hash authenticates it, and is the nonce for XChaCha20.
    package func encrypt(name: String) -> String {
        let plain = [UInt8](name.utf8)
        let tag = tag(of: plain)
        return Self.base64(tag + applyingStream(to: plain, tag: tag))
    }

    /// Returns nil if the text is damaged, or another key encrypted it.
    package func decrypt(name text: String) -> String? {
        guard let sealed = Data(base64Encoded: text), sealed.count >= Self.tagSize else { return nil }
        let tag = [UInt8](sealed.prefix(Self.tagSize))
        let plain = applyingStream(to: [UInt8](sealed.dropFirst(Self.tagSize)), tag: tag)
        return sodium_memcmp(tag, self.tag(of: plain), Self.tagSize) == 0 ? String(decoding: plain, as: UTF8.self) : nil
    }

    private func tag(of bytes: [UInt8]) -> [UInt8] {
        var tag = [UInt8](repeating: 0, count: Self.tagSize)
        crypto_generichash(&tag, Self.tagSize, bytes, UInt64(bytes.count), hashKey, hashKey.count)
        return tag
    }

    private func applyingStream(to bytes: [UInt8], tag: [UInt8]) -> [UInt8] {
        let nonce = tag + repeatElement(0, count: crypto_stream_xchacha20_noncebytes() - tag.count)
        var output = [UInt8](repeating: 0, count: bytes.count)
        crypto_stream_xchacha20_xor(&output, bytes, UInt64(bytes.count), nonce, nameKey)
        return output
    }

    private static func base64(_ bytes: [UInt8]) -> String {
        let size = sodium_base64_encoded_len(bytes.count, sodium_base64_VARIANT_ORIGINAL)
        return String(unsafeUninitializedCapacity: size) { text in
            guard let start = UnsafeMutableRawPointer(text.baseAddress) else { return 0 }
            sodium_bin2base64(
                start.assumingMemoryBound(to: CChar.self), size, bytes, bytes.count, sodium_base64_VARIANT_ORIGINAL)
            return size - 1
        }
    }
}
