internal import CZlib

/// The CRC-32 of zlib, for data whose last four bytes are the checksum of the rest.
package enum CRC32 {
    package static let size = 4
    private static let polynomial: UInt32 = 0xEDB8_8320
    /// The CRC of any data that ends with its own CRC.
    private static let residue: UInt32 = 0x2144_DF1C

    /// Writes the checksum. Only the same `seed` verifies it.
    package static func seal(_ bytes: UnsafeMutableRawBufferPointer, seed: UInt32) {
        let end = bytes.count - size
        let sum = checksum(of: UnsafeRawBufferPointer(rebasing: bytes[..<end]), seed: seed)
        bytes.storeBytes(of: sum.littleEndian, toByteOffset: end, as: UInt32.self)
    }

    package static func isIntact(_ bytes: UnsafeRawBufferPointer, seed: UInt32) -> Bool {
        checksum(of: bytes, seed: seed) == residue
    }

    /// Restores damaged data if a change to one byte explains its checksum, and returns whether it did.
    ///
    /// A CRC is linear, so its error is that of the wrong byte, shifted once for each later bit. This shifts it back
    /// until it fits in a byte. Within 512 bytes only one place can fit.
    package static func correctOneByte(of bytes: UnsafeMutableRawBufferPointer, seed: UInt32) -> Bool {
        var error = checksum(of: UnsafeRawBufferPointer(bytes), seed: seed) ^ residue
        for offset in bytes.indices.reversed() {
            for _ in 0..<8 { error = error >> 31 == 1 ? (error ^ polynomial) << 1 | 1 : error << 1 }
            guard let difference = UInt8(exactly: error) else { continue }
            bytes[offset] ^= difference
            return true
        }
        return false
    }

    private static func checksum(of bytes: UnsafeRawBufferPointer, seed: UInt32) -> UInt32 {
        UInt32(crc32_z(uLong(seed), bytes.baseAddress?.assumingMemoryBound(to: Bytef.self), bytes.count))
    }
}
