internal import CZlib
import FoundationEssentials

/// Undoes gzip or deflate, a bounded piece at a time, however well the input was compressed.
final class Inflater {
    enum Format {
        case gzip
        case deflate
    }

    private static let pieceSize = 64 << 10

    private let format: Format
    /// zlib keeps the stream's address, so it must not move.
    private let stream = UnsafeMutablePointer<z_stream>.allocate(capacity: 1)
    private var input = Data()
    private var hasStarted = false
    private var isInsideMember = false
    private var isIgnoringRest = false

    init(_ format: Format) {
        self.format = format
        stream.initialize(to: z_stream())
    }

    deinit {
        if hasStarted { inflateEnd(stream) }
        stream.deallocate()
    }

    /// Whether the input may end here. An empty body may: servers label those as compressed too.
    var isComplete: Bool { !isInsideMember && (hasStarted || input.isEmpty) }

    func add(_ data: Data) {
        if !isIgnoringRest { input = input.isEmpty ? data : Data(Array(input)) + data }
    }

    /// Returns the next bytes, or nil if more input is needed.
    func next() throws(InputError) -> Data? {
        while true {
            if !isInsideMember, try !startMember() { return nil }
            var piece = Data(count: Self.pieceSize)
            let status = inflate(into: &piece)
            guard status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR else {
                throw InputError(stream.pointee.msg.map { String(cString: $0) } ?? "zlib error \(status)")
            }
            isInsideMember = status != Z_STREAM_END
            if !piece.isEmpty { return piece }
            if isInsideMember, input.isEmpty { return nil }
        }
    }

    private func startMember() throws(InputError) -> Bool {
        guard input.count >= 2 else { return false }
        if hasStarted {
            // A gzip file is a series of members (RFC 1952, section 2.2). Anything else after one is padding.
            isIgnoringRest = format != .gzip || !input.starts(with: [0x1F, 0x8B])
            if isIgnoringRest {
                input = Data()
                return false
            }
            inflateReset(stream)
        } else {
            // "deflate" means the zlib format, but some servers leave out its header (RFC 9110, section 8.4.1.2).
            let header = input.prefix(2).reduce(0) { $0 << 8 | Int($1) }
            let isBare = format == .deflate && !(header & 0x8F00 == 0x0800 && header % 31 == 0)
            let status = inflateInit2_(stream, isBare ? -15 : 15 + 32, ZLIB_VERSION, Int32(MemoryLayout<z_stream>.size))
            guard status == Z_OK else { throw InputError("zlib could not start (error \(status))") }
            hasStarted = true
        }
        isInsideMember = true
        return true
    }

    private func inflate(into piece: inout Data) -> Int32 {
        let offered = min(input.count, Int(Int32.max))
        let status = input.withUnsafeBytes { source in
            piece.withUnsafeMutableBytes { target in
                stream.pointee.next_in = .init(mutating: source.baseAddress?.assumingMemoryBound(to: UInt8.self))
                stream.pointee.avail_in = UInt32(offered)
                stream.pointee.next_out = target.baseAddress?.assumingMemoryBound(to: UInt8.self)
                stream.pointee.avail_out = UInt32(target.count)
                return CZlib.inflate(stream, Z_NO_FLUSH)
            }
        }
        input = input.dropFirst(offered - Int(stream.pointee.avail_in))
        piece.count -= Int(stream.pointee.avail_out)
        return status
    }
}
