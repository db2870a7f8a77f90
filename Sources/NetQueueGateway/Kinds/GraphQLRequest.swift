import FoundationEssentials
import NetQueueCore

/// Finds whether a GraphQL request reads or writes.
enum GraphQLRequest {
    enum Operation: Equatable {
        case query, mutation
        /// A subscription, a persisted operation that comes without its text, or something that is not GraphQL.
        case unknown
    }

    /// The operation of a POST. A batch writes if any of its members does.
    static func operation(inBody body: Data, mediaType: String, target: String) -> Operation {
        let parameters = (target.cut(at: "?")?.after ?? "").formFields
        if mediaType == "application/graphql" {
            return operation(named: parameters["operationName"], in: String(decoding: body, as: UTF8.self))
        }
        guard let json = try? JSON(parsing: body) else {
            guard mediaType == "application/x-www-form-urlencoded" else { return .unknown }
            return operation(inQuery: String(decoding: body, as: UTF8.self))
        }
        let operations = (json.array ?? [json]).map { member in
            member["query"].string.map { operation(named: member["operationName"].string, in: $0) } ?? .unknown
        }
        if operations.contains(.mutation) { return .mutation }
        return operations.isEmpty || operations.contains(.unknown) ? .unknown : .query
    }

    /// The operation in a URL's query, or in a form.
    static func operation(inQuery query: String) -> Operation {
        let parameters = query.formFields
        return parameters["query"].map { operation(named: parameters["operationName"], in: $0) } ?? .unknown
    }

    /// The operation that a server would run: the one that is named, or else the only one.
    static func operation(named name: String?, in document: String) -> Operation {
        var scanner = DefinitionScanner(rest: Array(document.utf8)[...])
        var found: [Operation] = []
        while let words = scanner.nextDefinition() {
            guard words.first != "fragment" else { continue }
            if let name, !name.isEmpty, words.dropFirst().first != name { continue }
            switch words.first {
            case nil, "query": found.append(.query)
            case "mutation": found.append(.mutation)
            default: found.append(.unknown)
            }
        }
        return found.count == 1 ? found[0] : .unknown
    }
}

/// Steps through a GraphQL document's definitions, past comments, strings and whatever is in brackets.
private struct DefinitionScanner {
    private static let blockQuote = Array(#"""""#.utf8)

    var rest: ArraySlice<UInt8>

    /// The keyword and the name with which the next definition starts, if it has them. Nil if no whole one is left.
    mutating func nextDefinition() -> [String]? {
        var words: [String] = []
        var isInHead = true
        var depth = 0
        while let byte = rest.first {
            if Self.isNameByte(byte) {
                let word = rest.prefix(while: Self.isNameByte)
                if isInHead, words.count < 2 { words.append(String(decoding: word, as: UTF8.self)) }
                rest = rest.dropFirst(word.count)
                continue
            }
            if byte == UInt8(ascii: "\"") {
                skipString()
                continue
            }
            rest = rest.dropFirst()
            switch Unicode.Scalar(byte) {
            case "#":
                rest = rest.drop { $0 != UInt8(ascii: "\n") && $0 != UInt8(ascii: "\r") }
            case "@":
                isInHead = false
            case "{", "(":
                isInHead = false
                depth += 1
            case ")":
                depth -= 1
            case "}":
                depth -= 1
                if depth == 0 { return words }
            default:
                break
            }
        }
        return nil
    }

    private static func isNameByte(_ byte: UInt8) -> Bool { byte.isAlphanumeric || byte == UInt8(ascii: "_") }

    /// In a block string, a backslash escapes only the three quotes.
    private mutating func skipString() {
        let isBlock = rest.starts(with: Self.blockQuote)
        let quote = Self.blockQuote.prefix(isBlock ? 3 : 1)
        rest = rest.dropFirst(quote.count)
        while !rest.starts(with: quote), let byte = rest.popFirst() {
            guard byte == UInt8(ascii: "\\"), !isBlock || rest.starts(with: quote) else { continue }
            rest = rest.dropFirst(quote.count)
        }
        rest = rest.dropFirst(quote.count)
    }
}
