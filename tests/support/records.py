"""A record of format 1, as the shim wrote it."""

RECORD_1 = (
    '{"v":1,"function":"_Z5powerPjjj","cubin":"ad722244cc59f0fd","sm":121,"launch":1,"took_us":496129,"in_graph":fa'
    'lse,"partial":false,"grid":[1,1,1],"block":[32,1,1],"dynamic_shared":0,"cluster":[0,0,0],"cooperative":false,"'
    'attributes":[{"id":8,"value":49152},{"id":9,"value":4294967295},{"id":14,"value":0},{"id":11,"value":0},{"id":'
    '12,"value":0},{"id":13,"value":0},{"id":15,"value":0}],"parameters":"0000c0eacd7f00000300000088130000","pointe'
    'rs":[{"address":140522383474688,"source":"0","indirect":false}],"regions":[{"address":140522383474688,"size":1'
    '28,"blocks":["d3c4f706d8fc547f093c29f27ecfcf21"],"changed":[{"index":0,"block":"25582a3426b0379ecd9f7ce903686b'
    'a8"}]}],"check":"ed126137a4ea01b1"}'
)
