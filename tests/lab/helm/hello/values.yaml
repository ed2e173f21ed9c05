greeting: hi
password: ""
broken: false
