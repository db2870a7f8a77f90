internal import CSodium
import FoundationEssentials

/// A 128-bit BLAKE2b hash: the checksum of stored records, and the fingerprint of content.
package struct Digest: Hashable, Sendable, CustomStringConvertible {
    package static let size = 16

    package var high: UInt64
    package var low: UInt64

    package init(high: UInt64, low: UInt64) {
        self.high = high
        self.low = low
    }

    /// Hashes `data`. With a key, nobody who lacks it can test a guess at the data.
    package init(of data: Data, key: Data = Data()) {
        if key.isEmpty {
            self = data.withUnsafeBytes { Digest(of: $0) }
            return
        }
        let builder = Builder(key: key)
        builder.add(data)
        self = builder.finish()
    }

    init(of bytes: UnsafeRawBufferPointer) {
        _ = sodiumIsReady
        var words: (UInt64, UInt64) = (0, 0)
        withUnsafeMutableBytes(of: &words) { output in
            guard let start = output.baseAddress?.assumingMemoryBound(to: UInt8.self) else { return }
            crypto_generichash(
                start, Digest.size, bytes.baseAddress?.assumingMemoryBound(to: UInt8.self), UInt64(bytes.count), nil, 0)
        }
        self.init(high: words.0.bigEndian, low: words.1.bigEndian)
    }

    package var data: Data { withUnsafeBytes(of: (high.bigEndian, low.bigEndian)) { Data($0) } }
    package var description: String { data.hex }

    /// Hashes data that arrives in pieces.
    package final class Builder {
        // Swift cannot import libsodium's over-aligned state type, so it is held as raw memory.
        private let state = UnsafeMutableRawPointer.allocate(
            byteCount: crypto_generichash_statebytes(), alignment: 64)

        package init(key: Data = Data()) {
            _ = sodiumIsReady
            let key = [UInt8](key.count > crypto_generichash_keybytes_max() ? Digest(of: key).data : key)
            crypto_generichash_init(OpaquePointer(state), key, key.count, Digest.size)
        }

        deinit { state.deallocate() }

        package func add(_ data: Data) {
            data.withUnsafeBytes { bytes in
                guard let start = bytes.baseAddress else { return }
                crypto_generichash_update(
                    OpaquePointer(state), start.assumingMemoryBound(to: UInt8.self), UInt64(bytes.count))
            }
        }

        package func finish() -> Digest {
            withUnsafeTemporaryAllocation(of: UInt64.self, capacity: 2) { words in
                guard let start = UnsafeMutableRawPointer(words.baseAddress) else { return Digest(high: 0, low: 0) }
                crypto_generichash_final(OpaquePointer(state), start.assumingMemoryBound(to: UInt8.self), Digest.size)
                return Digest(high: words[0].bigEndian, low: words[1].bigEndian)
            }
        }
    }
}
