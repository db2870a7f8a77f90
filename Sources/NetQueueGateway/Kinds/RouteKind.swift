import NetQueueCore
import NetQueueHTTPServer
import NetQueueSystem

/// A route's `kind`, for a server whose methods do not say which requests read and which write.
package enum RouteKind: CaseIterable, Sendable {
    /// A POST is a search.
    case read
    /// A GET changes something.
    case write
    case graphql
}

/// How a gateway treats one request.
enum RequestKind {
    /// A body up to this size is read into memory, to be hashed or parsed.
    private static let maxInspectedBody = 4 << 20

    case read
    /// A POST that reads. Its answer is stored by its body.
    case search
    case write
    /// It is sent at once, and neither stored nor queued.
    case passThrough

    /// The kind of a request as its head shows it. Nil if that depends on its body.
    init?(headOf request: ServerRequest, on route: RouteKind?) {
        switch route {
        case .write where request.method == .get:
            self = .write
        case .graphql where request.method == .get:
            let query = request.target.cut(at: "?")?.after ?? ""
            self = GraphQLRequest.operation(inQuery: query) == .mutation ? .write : .read
        case .graphql where request.method == .post && request.headers.mediaType == "multipart/form-data":
            // By convention, this is a mutation with files.
            self = .write
        case .read where request.method == .post, .graphql where request.method == .post:
            return nil
        default:
            self = request.method.isSafe ? .read : .write
        }
    }

    /// The kind of a POST on a route of reads or of GraphQL. Its body is left ready to be read from the start.
    init(bodyOf request: inout ServerRequest, on route: RouteKind?) async {
        _ = await request.body.readAhead(upTo: Self.maxInspectedBody, within: .longest)
        guard let body = request.body.data else {
            self = .passThrough
            return
        }
        guard route == .graphql else {
            self = .search
            return
        }
        let operation = try? await BlockingExecutor.compute(bytes: body.count) { [request] in
            GraphQLRequest.operation(inBody: body, mediaType: request.headers.mediaType ?? "", target: request.target)
        }
        self = operation == .query ? .search : operation == .mutation ? .write : .passThrough
    }
}

extension Headers {
    /// `Content-Type` in lower case, without its parameters.
    var mediaType: String? { self[.contentType].map { ($0.cut(at: ";")?.before ?? $0).trimmed.lowercased() } }
}
