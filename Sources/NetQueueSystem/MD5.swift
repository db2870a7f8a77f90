import FoundationEssentials
import Glibc

/// MD5 (RFC 1321), only to work out the `ETag` that S3 gives a multipart upload. It is neither secure nor fast.
///
/// libsodium leaves MD5 out, and a few kilobytes of input do not justify another library in every app.
package enum MD5 {
    private static let shifts: [[UInt32]] = [[7, 12, 17, 22], [5, 9, 14, 20], [4, 11, 16, 23], [6, 10, 15, 21]]
    private static let sines = (1...64).map { UInt32(abs(sin(Double($0))) * 4_294_967_296) }

    package static func hash(_ data: Data) -> Data {
        var message = [UInt8](data) + [0x80]
        while message.count % 64 != 56 { message.append(0) }
        message += withUnsafeBytes(of: (UInt64(data.count) * 8).littleEndian, Array.init)

        var state: [UInt32] = [0x6745_2301, 0xEFCD_AB89, 0x98BA_DCFE, 0x1032_5476]
        for start in stride(from: 0, to: message.count, by: 64) {
            let words = stride(from: start, to: start + 64, by: 4).map { offset in
                message[offset..<offset + 4].reversed().reduce(UInt32(0)) { $0 << 8 | UInt32($1) }
            }
            state = zip(state, mix(state, with: words)).map(&+)
        }
        return Data(state.flatMap { withUnsafeBytes(of: $0.littleEndian, Array.init) })
    }

    /// The four rounds of section 3.4.
    private static func mix(_ state: [UInt32], with words: [UInt32]) -> [UInt32] {
        var a = state[0]
        var b = state[1]
        var c = state[2]
        var d = state[3]
        for step in 0..<64 {
            let (bits, word): (UInt32, Int) =
                switch step / 16 {
                case 0: (b & c | ~b & d, step)
                case 1: (b & d | c & ~d, 5 * step + 1)
                case 2: (b ^ c ^ d, 3 * step + 5)
                default: (c ^ (b | ~d), 7 * step)
                }
            let sum = a &+ bits &+ sines[step] &+ words[word % 16]
            let shift = shifts[step / 16][step % 4]
            a = d
            d = c
            c = b
            b &+= sum << shift | sum >> (32 - shift)
        }
        return [a, b, c, d]
    }
}
