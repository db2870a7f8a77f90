/// Named values that go in the query, a form or a JSON object. Those of the client and the request are merged.
///
///     Parameters(["q": "tea", "page": 2, "tags": ["green", "loose"]])
///
/// In a query or a form an array repeats its name, an object is written as `name[member]`, and nil is left out.
public struct Parameters: RequestPart {
    /// Where parameters go.
    public struct Placement: Hashable, Sendable {
        private let name: String

        /// The query for GET, HEAD, OPTIONS and DELETE, or beside a ``Body``. Otherwise a JSON body.
        public static let automatic = Self(name: "automatic")
        /// The query.
        public static let query = Self(name: "query")
        /// A form body.
        public static let form = Self(name: "form")
        /// A JSON body.
        public static let json = Self(name: "json")
    }

    struct PlacedValue: Sendable {
        let value: any Encodable & Sendable
        let placement: Placement
    }

    /// The settings that this part applies.
    public let parts: Parts

    /// Adds values, which are encoded with the request's ``Coding``. In a query they are sorted by name.
    public init(_ values: [String: any Encodable & Sendable], as placement: Placement = .automatic) {
        parts = .change { settings in
            for (name, value) in values.sorted(by: { $0.key < $1.key }) {
                settings.parameters.add(PlacedValue(value: value, placement: placement), named: name)
            }
            if placement == .form || placement == .json { settings.headers.add(nil, named: .contentType) }
        }
    }
}

extension RequestSettings {
    /// Turns the parameters into query items and a body.
    mutating func placeParameters(for method: HTTPMethod) throws {
        guard !parameters.entries.isEmpty else { return }
        let hasForm = parameters.entries.contains { $0.value.placement == .form }
        let automatic: Parameters.Placement =
            method.isSafe || method == .delete || body != nil ? .query : hasForm ? .form : .json
        var fields: [(String, String)] = []
        var members: [String: JSON] = [:]
        for (name, entry) in parameters.entries {
            let value = try JSON(parsing: coding.json.encode(entry.value))
            switch entry.placement == .automatic ? automatic : entry.placement {
            case .json: members[name] = value
            case .form: fields += value.fields(named: name)
            default: for (name, text) in value.fields(named: name) { query.add(text, named: name) }
            }
        }
        guard [body != nil, hasForm, !members.isEmpty].count(where: { $0 }) <= 1 else {
            throw InputError("a request has one body: use only one of Body, form Parameters and JSON Parameters")
        }
        if hasForm { body = .form(fields) }
        if !members.isEmpty { body = .json(JSON.object(members)) }
    }
}

extension JSON {
    /// The value as the items of a query or a form.
    func fields(named name: String) -> [(String, String)] {
        switch self {
        case .null: []
        case .string(let text): [(name, text)]
        case .bool, .number: [(name, description)]
        case .array(let elements):
            elements.enumerated().flatMap { index, element in
                element.fields(named: element.array == nil && element.object == nil ? name : "\(name)[\(index)]")
            }
        case .object(let members):
            members.sorted { $0.key < $1.key }.flatMap { $0.value.fields(named: "\(name)[\($0.key)]") }
        }
    }
}
