import FoundationEssentials
import Synchronization

/// The step that decodes gzip and deflate responses as they are read. Whoever reads the body bounds its size.
///
/// A response with any other coding is left as it is, `Content-Encoding` included.
package struct Decompression: Middleware {
    /// Each layer multiplies the work that one byte can cause, and no honest server needs more.
    private static let maximumLayers = 2
    private static let offer = Header(.acceptEncoding, "gzip, deflate")

    private let asksForCompression: Bool

    /// With `asksForCompression`, a request that has no `Accept-Encoding` gets one.
    package init(asksForCompression: Bool = true) { self.asksForCompression = asksForCompression }

    package func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        var request = request
        // A range of compressed bytes cannot be decoded on its own.
        if asksForCompression, !request.headers.contains(.acceptEncoding), !request.headers.contains(.byteRange) {
            request.headers.append(Self.offer)
        }
        var response = try await next.send(request)
        Self.decode(&response, answering: request.method)
        return response
    }

    static func decode(_ response: inout RawResponse, answering method: HTTPMethod) {
        guard let codings = response.headers[.contentEncoding], method != .head,
            ![204, 206, 304].contains(response.status), let formats = formats(in: codings)
        else { return }
        for format in formats.reversed() { response.body = RawBody(stream: InflatingStream(response.body, format)) }
        response.headers.removeAll { $0.name == .contentEncoding || $0.name == .contentLength }
    }

    /// Takes the codings that cannot be decoded here, such as a browser's `br`, out of `Accept-Encoding`.
    static func offerOnlyDecodable(in headers: inout Headers) {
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

extension Header.Name {
    fileprivate static let byteRange: Self = "Range"
}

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
                if let piece = try inflater.withLock({ try $0.next() }) { return piece }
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
