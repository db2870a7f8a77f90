import NetQueueCore

// Which jobs are transfers: those that ask to be, and the large writes on a route with `upload`.

/// The protocols by which a body can be uploaded in pieces. Stored jobs hold the raw value.
package enum UploadKind: String, CaseIterable, Sendable {
    case tus, s3

    /// On a route with `upload`, a smaller body is sent as it is.
    static let routeThreshold = 1 << 20

    package init(parsing text: String) throws(InputError) {
        guard let kind = Self(rawValue: text.trimmed.lowercased()) else {
            throw InputError("\(text.quoted) is not a way to upload; use tus or s3")
        }
        self = kind
    }

    /// Whether the request stores one whole file, and is not already a step of this protocol.
    fileprivate func canCarry(_ method: HTTPMethod, to url: RawURL, headers: Headers) -> Bool {
        switch self {
        case .tus:
            return (method == .put || method == .post) && !headers.contains("Tus-Resumable")
        case .s3:
            let names = url.query?.fields(separatedBy: "&").map { $0.cut(at: "=")?.before ?? $0 } ?? []
            return method == .put && !names.contains("uploadId")
        }
    }
}

extension Route {
    /// How a write of `size` bytes that has not chosen for itself is uploaded here, if it is.
    package func upload(for method: HTTPMethod, to url: RawURL, headers: Headers, options: JobOptions, size: Int)
        -> UploadKind?
    {
        guard let upload, size >= UploadKind.routeThreshold, !options.isTransfer, !options.atMostOnce else {
            return nil
        }
        return upload.canCarry(method, to: url, headers: headers) ? upload : nil
    }
}

extension JobOptions {
    /// A transfer is sent alone and as it is: never in a batch, and never compressed.
    package var isTransfer: Bool { upload != nil || isDownload }

    func validateTransfer() throws(InputError) {
        if upload != nil, isDownload { throw InputError("a job is an upload or a download, not both") }
        if sha256 != nil, !isDownload { throw InputError("sha256 checks a download; add the option download") }
        if isTransfer, atMostOnce {
            throw InputError("an upload or a download takes several requests, so it cannot be at-most-once")
        }
    }
}

extension NewJob {
    func validateTransfer() throws(InputError) {
        if options.upload != nil, method != .put, method != .post {
            throw InputError("an upload is a PUT or a POST with a body, not a \(method); with the command, use -T FILE")
        }
        guard options.isDownload else { return }
        if method == .head { throw InputError("a HEAD has no response body to download") }
        if headers.contains("Range") {
            throw InputError("a download fetches the whole file and sets Range itself; leave that header out")
        }
    }
}
