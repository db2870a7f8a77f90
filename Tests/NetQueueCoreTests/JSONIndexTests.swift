import FoundationEssentials
import NetQueueCore
import Testing

@Suite struct JSONIndexTests {
    @Test(arguments: ["", " \n"])
    func everyPointerFindsWhatATreeWould(space: String) throws {
        let elements = (0..<120).map { #"{"n":\#(space)\#($0)\#(space),"s":"]}\"\\","a":[\#(space)]}"# }
        let members = (0..<300).map { #""k\#($0)"\#(space):\#(space)\#($0).50"# }
        let text = #"""
            \#u{FEFF}\#(space){"twice":1,"list":[\#(space)\#(elements.joined(separator: space + "," + space))\#(space)],
            "map":{\#(members.joined(separator: ","))},"long":["\#(String(repeating: "x", count: 3000))",true],
            "a\/\u0062~":null,"e\#u{301}":3,"":{"":0},"hollow":[\#(String(repeating: " ", count: 3000))],"twice":2}\#(space)
            """#
        let tree = try JSON(parsing: text)
        let index = try JSONIndex(Array(text.utf8))
        let present =
            ["", "/twice", "/a~1b~0", "/", "//", "/long/1", "/hollow", "/list/119/s", "/list/64/a", "/map", "/\u{E9}"]
            + (0..<120).map { "/list/\($0)/n" } + (0..<300).map { "/map/k\($0)" }
        for pointer in present {
            let value: JSON? = index.value(atPointer: pointer)
            #expect(value != nil && value == tree.value(atPointer: pointer), "\(pointer)")
        }
        let absent = ["x", "/x", "/list/120", "/list/01", "/list/+1", "/list/99999999999", "/hollow/0", "/long/0/0"]
        for pointer in absent { #expect(index.value(atPointer: pointer) == nil) }
        #expect(index.size < text.utf8.count * 3 / 2)
    }

    @Test func aScalarIsADocumentAndBrokenTextIsNot() throws {
        #expect(try JSONIndex(Array("17".utf8)).value(atPointer: "") == 17)
        for text in ["", "[1,", #"{"a":"b}"#] {
            #expect(throws: JSON.SyntaxError.self) { try JSONIndex(Array(text.utf8)) }
        }
    }
}
