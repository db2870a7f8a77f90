import FoundationEssentials
import NetQueueCore

/// The `Upload-Metadata` of a tus upload: pairs of a key and a value in base64, separated by commas.
package enum TusMetadata {
    package static let header: Header.Name = "Upload-Metadata"

    /// Adds a pair to the header, unless it has that key.
    package static func add(_ key: String, _ value: String, to headers: inout Headers) {
        let pairs = (headers[header] ?? "").fields(separatedBy: ",").map(\.trimmed).filter { !$0.isEmpty }
        guard !pairs.contains(where: { ($0.cut(at: " ")?.before ?? $0) == key }) else { return }
        headers[header] = (pairs + [key + " " + Data(value.utf8).base64EncodedString()]).joined(separator: ",")
    }

    /// The request's own pairs, with `filename` and `filetype`, without which some servers cannot finish an upload.
    static func value(for request: RawRequest, job: JobID) -> String? {
        var headers = request.headers
        add("filename", fileName(in: request) ?? job.description, to: &headers)
        add("filetype", headers[.contentType] ?? "application/octet-stream", to: &headers)
        return headers[header]
    }

    /// The name in `Content-Disposition`, or else the last segment of a `PUT`'s path.
    private static func fileName(in request: RawRequest) -> String? {
        if let rest = request.headers["Content-Disposition"]?.split(separator: "filename=").dropFirst().first {
            let name = rest.first == "\"" ? rest.dropFirst().prefix { $0 != "\"" } : rest.prefix { $0 != ";" }
            if !name.isEmpty { return String(name) }
        }
        guard request.method == .put, let last = request.url.path.fields(separatedBy: "/").last, !last.isEmpty else {
            return nil
        }
        return String(decoding: last.utf8.percentDecoded, as: UTF8.self)
    }
}
