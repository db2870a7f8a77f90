internal import CZlib
import FoundationEssentials
import Synchronization

/// The step that decodes gzip and deflate responses as they are read. Whoever reads the body bounds its size.
///
/// A response with any other coding is left as it is, `Content-Encoding` included.
package struct Decompression: Middleware {
    /// Bounds decompression bombs: each nested coding multiplies the output, and real servers need no more than two.
    private static let maximumLayers = 2
    private static let range: Header.Name = "Range"
    private static let offer = Header(.acceptEncoding, "gzip, deflate")

    private let asksForCompression: Bool

    /// With `asksForCompression`, a request that has no `Accept-Encoding` gets one.
    package init(asksForCompression: Bool = true) { self.asksForCompression = asksForCompression }

    package func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        var request = request
        // A range of compressed bytes cannot be decoded on its own.
        if asksForCompression, !request.headers.contains(.acceptEncoding), !request.headers.contains(Self.range) {
            request.headers.append(Self.offer)
        }
        var response = try await next.send(request)
        Self.decode(&response, answering: request.method)
        return response
    }

    package static func decode(_ response: inout RawResponse, answering method: HTTPMethod) {
        guard let codings = response.headers[.contentEncoding], method != .head,
            ![204, 206, 304].contains(response.status), let formats = formats(in: codings)
        else { return }
        for format in formats.reversed() { response.body = RawBody(stream: InflatingStream(response.body, format)) }
        response.headers.removeAll { $0.name == .contentEncoding || $0.name == .contentLength }
        response.wasDecoded = true
    }

    /// Takes the codings that cannot be decoded here, such as a browser's `br`, out of `Accept-Encoding`.
    package static func offerOnlyDecodable(in headers: inout Headers) {
        guard let offered = headers[.acceptEncoding]?.fields(separatedBy: ",") else { return }
        let kept = offered.filter { offer in
            let coding = (offer.cut(at: ";")?.before ?? offer).trimmed
            return coding.equalsIgnoringCase("identity") || formats(in: coding) != nil
        }
        guard kept.count < offered.count else { return }
        headers[.acceptEncoding] = kept.isEmpty ? "identity" : kept.joined(separator: ",").trimmed
    }

    private static func formats(in codings: String) -> [Inflater.Format]? {
        var formats: [Inflater.Format] = []
        for coding in codings.fields(separatedBy: ",") {
            switch coding.trimmed.lowercased() {
            case "gzip", "x-gzip": formats.append(.gzip)
            case "deflate": formats.append(.deflate)
            case "identity", "": continue
            default: return nil
            }
        }
        return (1...maximumLayers).contains(formats.count) ? formats : nil
    }
}

/// Decompresses a body as it is read.
private final class InflatingStream: BodyStream {
    private let source: Mutex<RawBody.AsyncIterator>
    private let inflater: Mutex<Inflater>

    init(_ body: RawBody, _ format: Inflater.Format) {
        source = Mutex(body.makeAsyncIterator())
        inflater = Mutex(Inflater(format))
    }

    func read() async throws -> Data? {
        while true {
            try Task.checkCancellation()
            do {
                if let piece = try inflater.withLock({ try $0.next() }) {
                    // One chunk of input can give a thousand full pieces, and the task may be on the event loop.
                    if piece.count == Inflater.pieceSize { await Task.yield() }
                    return piece
                }
            } catch {
                throw RequestError(.decoding, "the compressed body is damaged: \(error)", mayHaveBeenSent: true)
            }
            var chunks = source.withLock { $0 }
            let chunk = try await chunks.next()
            source.withLock { [chunks] in $0 = chunks }
            guard let chunk else { break }
            inflater.withLock { $0.add(chunk) }
        }
        if inflater.withLock({ $0.isComplete }) { return nil }
        throw RequestError(.connectionLost, "the compressed body ends too early", mayHaveBeenSent: true)
    }
}

/// Wraps zlib to decompress gzip or deflate. It returns a bounded piece at a time, whatever the compression ratio.
final class Inflater {
    enum Format {
        case gzip
        case deflate
    }

    static let pieceSize = 64 << 10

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

    /// Whether the input may end here. An empty body is valid, since servers label those as compressed too.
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
            // zlib's window bits: -15 is raw deflate, and 15 + 32 detects a zlib or gzip header.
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
